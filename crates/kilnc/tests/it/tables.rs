//! Tables as people save them: the values that reach the model, and the message for what is in doubt.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use crate::data_sets::{calls_in, result};
use kilnc_host::reading::Reading;
use std::fs;

fn sandbox() -> Sandbox {
    Sandbox::around(cases::generate("everyday_data.py", "tables"))
}

fn read(sandbox: &Sandbox, model: &str, table: impl AsRef<[u8]>, reading: Reading) -> String {
    fs::write(sandbox.path("t.csv"), table).unwrap();
    calls_in(sandbox, model, "t.csv", reading)
}

#[test]
fn every_way_to_save_a_table_gives_the_same_values() {
    let sandbox = sandbox();
    let expected = "[1, 3] 1.5 -2 1234.5 | [1, 3] 4 0.25 6";
    for table in [
        "1.5,-2,1234.5\n4,0.25,6",
        "a,b,c\r\n1.5,-2,1234.5\r\n\r\n,,\r\n  \r\n4,.25,6e0\r\n",
        "\u{feff}1.5;-2;1234.5\r4;0.25;6\r",
        "a;b;c;\n1,5;\u{2212}2;1.234,5;\n4;0,25;6;\n;;;\n",
        "sep=;\na;b;c\n1,5;-2;1\u{a0}234,5\n4;0,25;6\n",
        "a\tb\tc\n1,5\t-2\t1234,5\n4\t0,25\t6\n",
        "\"a\",\"b\",\"c\"\n\"1,5\",\"-2\",\"1234,5\"\n\"4\",\"0,25\",\"6\"\n",
        "a, b, c\n1.5, \"-2\",\"1,234.5\"\n4, 0.25, +6\n",
        "# a b c\n  1.5  -2 1234.5\n# a remark\n  4.0 0.25    6\n",
        "Readings\n\n1.5,-2,1234.5\n4,0.25,6\n",
        "Readings,,\nRows:,2,\n,,\na,b,c\ncm,cm,g\n1.5,-2,1234.5\n4,0.25,6\n",
        "a,b,c\n-,-,-\n1.5,-2,1234.5\n4,0.25,6\n",
        "```csv\na|b|c\n1.5|-2|1234.5\n4|0.25|6\n```\n",
        ",a,b,c\n0,1.5,-2,1234.5\n1,4,0.25,6\n",
        ",0,1,2\n0,1.5,-2,1234.5\n1,4,0.25,6\n",
        "0,1,2\n1.5,-2.0,1234.5\n4.0,0.25,6.0\n",
        "Unnamed: 0,id,a,b,c,note\n0,7,1.5,-2,1234.5,\"x;\ny\"\n1,8,4,0.25,6,\n",
        "time,x,y,z\n0,1.5,-2,1234.5\n10,4,0.25,6\n",
        "a,b,c,target\n1.5,-2,1234.5,0.3\n4,0.25,6,0.7\n",
    ] {
        assert_eq!(read(&sandbox, "three.onnx", table, Reading::default()), expected, "{table}");
    }
    let text = "\u{feff}a\tb\tc\r\n1.5\t-2\t1234.5\r\n4\t0.25\t6\r\n";
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(read(&sandbox, "three.onnx", utf16, Reading::default()), expected);
    let latin1 = b"L\xe4nge,b,c\n1.5,-2,1234.5\n4,0.25,6";
    assert_eq!(read(&sandbox, "three.onnx", latin1, Reading::default()), expected);
}

#[test]
fn rows_take_the_shape_and_the_type_of_the_input() {
    let sandbox = sandbox();
    for (model, table, expected) in [
        ("grid.onnx", "1,2,3,4\n5,6,7,8", "[1, 2, 2] 1 2 3 4 | [1, 2, 2] 5 6 7 8"),
        ("grid.onnx", "1,2\n3,4", "[1, 2, 2] 1 2 3 4"),
        ("grid.onnx", "1\n2\n3\n4", "[1, 2, 2] 1 2 3 4"),
        ("planes.onnx", "1,4\n2,5\n3,6", "[1, 2, 3] 1 2 3 4 5 6"),
        ("series.onnx", "t,a,b\n0,1,2\n1,3,4\n2,5,6", "[1, 3, 2] 1 2 3 4 5 6"),
        ("pairs.onnx", "a,b,c,label\n1,2,3,u\n4,5,6,v", "[2, 3] 1 2 3 4 5 6 = u v"),
        ("three.onnx", "1,2,3,y\n4,5,6,n\n7,8,9,y", "[1, 3] 1 2 3 | [1, 3] 4 5 6 | [1, 3] 7 8 9"),
        ("one.onnx", "x,y\n0.5,1\n2,0", "[1, 1] 0.5 = 1 | [1, 1] 2 = 0"),
        ("three.onnx", "label,400,410,420\nu,1,2,3", "[1, 3] 1 2 3 = u"),
        ("three.onnx", "True,nan,-inf", "[1, 3] 1 NaN -inf"),
        ("three.onnx", "1.234,2.345,3.456", "[1, 3] 1.234 2.345 3.456"),
        ("ids.onnx", "9007199254740993,12.0,1e2", "[1, 3] 9007199254740993 12 100"),
        (
            "words.onnx",
            "x\nNew York\n\"a, \"\"b\"\"\"\n007",
            "[1, 1] New York | [1, 1] a, \"b\" | [1, 1] 007",
        ),
        (
            "mixed.onnx",
            "count_1,City,age,Sepal Length,count_0\n2,Oslo,9,1.5,3",
            "[1, 1] 1.5, [1, 1] Oslo, [1, 2] 3 2",
        ),
        ("int8/model.tflite", "0.5,-1\n1000,0.13", "[1, 2] -26 -32 | [1, 2] 127 -27"),
        ("int8/model.tflite", "-128,100", "[1, 2] -128 100"),
    ] {
        assert_eq!(read(&sandbox, model, table, Reading::default()), expected, "{table}");
    }
    let real_values = calls_in(&sandbox, "int8/model.tflite", "reals.npy", Reading::default());
    assert_eq!(real_values, "[1, 2] -26 -32 | [1, 2] 127 -27");
    fs::create_dir(sandbox.path("table")).unwrap();
    fs::write(sandbox.path("table/test.csv"), "1,2,3\n4,5,6").unwrap();
    assert_eq!(calls_in(&sandbox, "pairs.onnx", "table", Reading::default()), "[2, 3] 1 2 3 4 5 6");
    assert_eq!(calls_in(&sandbox, "three.onnx", "single", Reading::default()), "[1, 3] 1 2 3");
}

#[test]
fn a_fault_is_named_with_its_line_and_its_value() {
    let sandbox = sandbox();
    for (model, table, message) in [
        ("three.onnx", "a,b,c\r\n\r\n1,2,3\r\n\r\n4,x5,6", "line 5, column 'b': 'x5' is no number"),
        ("three.onnx", "oops,2,3\r4,5,6", "line 1, column 1: 'oops' is no number"),
        ("three.onnx", "a,b,c\nn/a,n/a,n/a\n1,2,3", "line 2, column 'a': 'n/a' is no value"),
        ("three.onnx", "1,2,3\n4,5\n7,8,9", "line 2 has 2 cells, and the table 3 columns"),
        ("three.onnx", "a,b,c\n1,5,2,3\n4,5,5,6", "line 2 has 4 cells, and the table 3 columns"),
        ("three.onnx", "1.5;2;3\n4;5,5;6", "'1.5' (line 1, column 1) has a decimal point, but '5,5' (line 2"),
        ("three.onnx", "a,b,c,d\n1,2,3,\"x\n4,5,6,y\n", "a quote on line 2 is never closed"),
        ("three.onnx", "n,a,b,c\nu,1,2,3\nTotal,1,2,3", "line 3 starts with 'Total'"),
        ("three.onnx", "a,b,c\n1,2,5%", "line 2, column 'c': '5%' is no number"),
        ("three.onnx", "1,2,1e50", "'1e50' is no value of the input's type, f32"),
        ("three.onnx", "a,b,c,label\n1,2,3,", "line 2, column 'label': the label is empty"),
        ("three.onnx", "a,b,c\n", "no rows of data"),
        ("three.onnx", "", "no rows of data"),
        ("one.onnx", "about 1.5\n2.5", "line 1, column 1: 'about 1.5' is no number"),
        ("one.onnx", "a\n1\n\"\"\n2", "line 3, column 'a': the cell is empty"),
        ("bytes.onnx", "1,256", "'256' is no value of the input's type, u8"),
        ("bytes.onnx", "1,2.5", "'2.5' is no value of the input's type, u8"),
        ("pairs.onnx", "1,2,3\n4,5,6\n7,8,9", "it has 3 rows, and a call takes 2 rows"),
        ("window.onnx", "1,2,3\n4,5,6", "it has 2 rows, and a call takes 4 rows"),
        ("mixed.onnx", "sepal_length,town\n1,Oslo", "no column is named after the input 'city'"),
        ("mixed.onnx", "sepal_length,city,city\n1,a,b", "columns 2 and 3 are both named 'city'"),
    ] {
        assert_holds(&read(&sandbox, model, table, Reading::default()), message);
    }
    assert_holds(&read(&sandbox, "words.onnx", b"x\nK\xf6ln", Reading::default()), "is not UTF-8");
}

#[test]
fn a_damaged_table_is_read_or_refused() {
    let sandbox = sandbox();
    let whole = b"# title\n,sepal_length,city,count_0,count_1,y\n0,1.5,\"a\",2,3,u\n1,2,b,4,5,v\n";
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..600 {
        let mut table = whole[random.usize(..40)..random.usize(40..=whole.len())].to_vec();
        for _ in 0..random.usize(..4) {
            let place = random.usize(..table.len());
            table[place] = *random.choice(b",;\t \"\n\r#.-01\0\xff").unwrap();
        }
        let model = random.choice(["three", "mixed", "words", "series", "pairs", "ids"]).unwrap();
        let outcome = read(&sandbox, &format!("{model}.onnx"), table, Reading::default());
        accepted += usize::from(outcome.starts_with('['));
        assert!(outcome.starts_with('[') || outcome.contains("t.csv"), "{outcome}");
    }
    assert!(accepted > 0);
}

#[test]
fn a_flag_settles_each_doubt() {
    let sandbox = sandbox();
    for (model, table, flag, values) in [
        ("three.onnx", "1.234;2;3", "--decimal point", "1.234 2.0 3.0"),
        ("three.onnx", "1.234;2;3", "--decimal comma", "1234.0 2.0 3.0"),
        ("three.onnx", "\"1,234\",2,3", "--decimal point", "1234.0 2.0 3.0"),
        ("one.onnx", "1,5\n2,25", "--decimal comma", "1.5"),
        ("three.onnx", "0,1,2\n7,8,9", "--header yes", "7.0 8.0 9.0"),
        ("three.onnx", "0,1,2\n7,8,9", "--header no", "0.0 1.0 2.0"),
        ("three.onnx", "1,,3\n4,5,6", "--missing nan", "1.0 NaN 3.0"),
        ("three.onnx", "Rate,100\n1,2,3\n4,5,6", "--skip-lines 1", "1.0 2.0 3.0"),
        ("three.onnx", "a,b,c,d\n1,2,3,4", "--columns d,1-2", "4.0 1.0 2.0"),
        ("mixed.onnx", "Oslo,1.5,3,4", "--columns 2,1,3-4", "1.5"),
        ("words.onnx", "text\nhello", "--header yes", "\"hello\""),
        ("words.onnx", "x\nwell, yes", "--delimiter none", "\"well, yes\""),
        ("window.onnx", &"1,2,3\n".repeat(6), "--hop 2", "2 x f32[1, 4, 3]"),
        ("int8/model.tflite", "1,2", "--values real", "-24 -20"),
        ("int8/model.tflite", "1,2", "--values stored", "1 2"),
    ] {
        assert_holds(&read(&sandbox, model, table, Reading::default()), flag.split(' ').next().unwrap());
        let run = format!("kilnc run {model} --data t.csv --target portable --build-cache built {flag}");
        assert_holds(&sandbox.ok(&run).stdout, &format!(" {values}"));
    }
}

#[test]
fn labels_are_numbers_or_names_in_a_column_or_a_file() {
    let sandbox = sandbox();
    fs::create_dir(sandbox.path("each")).unwrap();
    for (name, text) in [
        ("x.csv", "9,1,1\n1,9,1\n1,1,9\n9,1,1\n"),
        ("last.csv", "9,1,1,0\n1,9,1,1.0\n1,1,9,2\n9,1,1,1\n"),
        ("pets.csv", "a;b;c;Pet\n9;1;1;cat\n1;9;1; dog\n1;1;9;e\u{301}meu\n9;1;1;dog\n"),
        ("numbers.txt", "0\n1\n2\n1\n"),
        ("row.csv", "0,1,2,1\n"),
        ("pandas.csv", ",0\n0,0\n1,1\n2,2\n3,1\n"),
        ("one_hot.csv", "1,0,0\n0,1,0\n0,0,1\n0,1,0\n"),
        ("names.csv", "pet\nCat\ndog\némeu\ndog\n"),
        ("typo.csv", "cat\ndgo\némeu\ndog\n"),
        ("series.csv", "0\n0\n1\n2\n1\n"),
        ("classes.txt", "cat\r\ndog\r\némeu\r\n"),
        ("each/a.csv", "9,1,1"),
        ("each/b.csv", "1,9,1"),
        ("each/c.csv", "1,1,9"),
        ("each/d.csv", "9,1,1"),
        ("each/labels.csv", "file,pet\nd.csv,1\nclips\\c.csv,2\nb,1\na.csv,0\n"),
        ("photo.png", "\u{89}PNG\r\n"),
    ] {
        fs::write(sandbox.path(name), text).unwrap();
    }
    let run = "kilnc run --target portable --build-cache built";
    for arguments in [
        "three.onnx --data last.csv --labels 4",
        "three.onnx --data pets.csv --labels pet --classes cat,dog,émeu",
        "three.onnx --input x.csv --labels numbers.txt",
        "three.onnx --data x.csv --labels row.csv",
        "three.onnx --data x.csv --labels pandas.csv",
        "three.onnx --data x.csv --labels one_hot.csv",
        "three.onnx --data each",
        "pairs.onnx --data x.csv --labels names.csv --classes classes.txt",
        "named.onnx --data pets.csv --labels Pet",
        "zipped.onnx --data x.csv --labels names.csv --label-output maps",
    ] {
        let found = result(&sandbox, &format!("{run} {arguments}"));
        assert_eq!([&found["labels"], &found["correct"]], [4, 3], "{arguments}");
    }
    let found = result(&sandbox, "kilnc verify zipped.onnx --data pets.csv --labels pet");
    assert_eq!([&found["within_tolerance"], &found["reference_correct"]], [4, 3]);
    assert_eq!(result(&sandbox, &format!("{run} three.onnx --data each --labels none"))["labels"], 0);
    assert_holds(
        &sandbox.ok(&format!("{run} three.onnx --input each/b.csv")).stdout,
        "out  f32[1, 3]  1.0 9.0 1.0",
    );
    let notes = sandbox.ok(&format!("{run} named.onnx --data x.csv --labels typo.csv")).stderr;
    assert_holds(&notes, "never predicts the label 'dgo'");
    for (arguments, message) in [
        (
            "zipped.onnx --data x.csv --labels typo.csv",
            "typo.csv: line 2, column 1: the label 'dgo' is not among",
        ),
        ("three.onnx --data x.csv --labels names.csv", "--classes"),
        ("three.onnx --data pets.csv --labels pet --classes cat,dog", "pets.csv: line 4, column 'Pet'"),
        ("three.onnx --data x.csv --labels series.csv", "5 labels for 4 samples"),
        ("three.onnx --data pets.csv --labels kind", "'kind', which is no file and no column"),
        ("three.onnx --data x.csv --labels photo.png", "give a table"),
        ("three.onnx --data photo.png", "give a table (.csv, .tsv or .txt), a recording (.wav)"),
        ("three.onnx --input photo.png", "photo.png: this is no kind of data file"),
    ] {
        sandbox.fails(&format!("{run} {arguments}"), 1, message);
    }
}
