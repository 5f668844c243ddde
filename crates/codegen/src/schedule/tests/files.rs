//! Files of schedules: what is read, what is refused, and what a change keeps.

use super::{Change, Schedules, Subject};

const PRODUCT: &str = r#"
input "x" %x: f32[12, 8]
@w = f32[8, 32] random(1)
%y: f32[12, 32] = compute(m < 12, n < 32) sum(k < 8: %x[m, k] * @w[k, n])
output "y" %y
"#;

const SCHEDULE: &str = "multiply_add rows=3@i0 registers=2@i1 lanes=8@columns panel=none order=columns,rows \
    threads=none interleave=none prefetch=no window=no unroll=no";

fn product() -> Subject {
    Subject::new(PRODUCT, "x86-64-v3", 1)
}

/// A file whose third line is this schedule, for the product.
fn file_with(schedule: &str) -> String {
    let key = product().nest().tuning.unwrap().key;
    format!("kilnc schedules 1\ntarget x86-64-v3\n{key} {schedule}\nend\n")
}

fn used_schedule(subject: &Subject, text: &str) -> Result<String, String> {
    let plan = Schedules::parse(text, None).and_then(|file| subject.plan_with(file, false));
    let plan = plan.map_err(|error| error.to_string())?;
    Ok(plan.module.kernels[0].nests[0].schedule.as_ref().unwrap().to_string())
}

/// Users keep such files, so this text must stay readable, and its key must go on matching.
#[test]
fn a_file_of_version_1_is_used() {
    let stored = include_str!("../../../tests/version_1.schedules");
    assert_eq!(used_schedule(&product(), stored).as_deref(), Ok(SCHEDULE));
}

#[test]
fn a_file_as_people_type_it_means_the_same() {
    let typed = file_with(SCHEDULE).replace(' ', " \t ").replace('\n', "  # a note\r\n\r\n");
    assert_eq!(used_schedule(&product(), &format!("# tuned at home\n{typed}")).as_deref(), Ok(SCHEDULE));
}

#[test]
fn other_weights_match_and_other_sizes_or_targets_do_not() {
    let file = file_with(SCHEDULE);
    let matches =
        |text: &str, target| used_schedule(&Subject::new(text, target, 1), &file).unwrap() == SCHEDULE;
    assert!(matches(&PRODUCT.replace("random(1)", "random(2)"), "x86-64-v3"));
    assert!(!matches(&PRODUCT.replace("12", "15"), "x86-64-v3"));
    assert!(!matches(PRODUCT, "x86-64-v3+vnni"));
}

#[test]
fn a_damaged_file_is_refused_by_line() {
    let file = file_with(SCHEDULE);
    let entry = file.lines().nth(2).unwrap();
    let damaged = [
        (String::new(), "line 1: the file is empty"),
        (file.replace("kilnc", "int"), "line 1: this is no file of schedules"),
        (file.replace("schedules 1", "schedules 2"), "line 1: the file has version 2"),
        (file.replace("x86-64-v3", "z80"), "line 2: 'z80' is no target"),
        (file.replace("target x86-64-v3\n", ""), "line 2: expected a line 'target NAME'"),
        (file.replace("end\n", ""), "line 3: the file is cut short"),
        (file.replace(entry, &entry[1..]), "line 3: expected a kernel's key"),
        (file.replace(" unroll=no", ""), "line 3: the field unroll= is missing"),
        (file.replace("unroll=no", "unroll=no more"), "line 3: 'more' follows the last field"),
        (file.replace("rows=3", "rows=0"), "line 3: '0@i0' is no value for rows="),
        (file.replace("end", &format!("{entry}\nend")), "line 4: line 3 has a schedule for this kernel too"),
        (format!("{file}{entry}"), "line 5: text follows the line 'end'"),
        (file.replace("multiply_add", "sdot"), "line 3: 'sdot' cannot compute this kernel; multiply_add can"),
        (file.replace("@i1", "@i7"), "line 3: the kernel has only 2 axes"),
        (file.replace("rows=3", "rows=12"), "line 3: 'multiply_add' has no tile of 12 rows by 2 registers"),
        (
            file.replace("lanes=8", "lanes=16"),
            "line 3: 'multiply_add' cannot take these axes, lanes and panel",
        ),
        (file.replace("columns,rows", "rows,rows"), "line 3: the order must name each of rows, columns once"),
        (file.replace("threads=none", "threads=rows"), "line 3: the kernel runs on one thread"),
        (file.replace("window=no", "window=yes"), "line 3: no window slides along these rows"),
    ];
    for (text, expected) in damaged {
        let message = used_schedule(&product(), &text).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn a_change_keeps_every_other_line_and_a_name_stays_a_comment() {
    let subject = product();
    let key = subject.nest().tuning.unwrap().key;
    let old = format!("# mine\nkilnc schedules 1\ntarget aarch64\n{key} {SCHEDULE}\nend\n");
    let change =
        |comment: &str| [Change { key, schedule: SCHEDULE.parse().unwrap(), comment: comment.into() }];
    let added = Schedules::parse(&old, None).unwrap().changed(subject.options.target, &change("first"));
    let replaced = added.changed(subject.options.target, &change("a name\nend"));
    let expected = old.replace("end\n", &format!("target x86-64-v3\n{key} {SCHEDULE}  # a name end\nend\n"));
    assert_eq!(replaced.to_string(), expected);
}
