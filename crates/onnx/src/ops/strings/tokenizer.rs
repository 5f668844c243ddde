//! ONNX Runtime's Tokenizer, with which skl2onnx starts a text pipeline. Patterns take their longest match.

use super::regex::{Table, table};
use crate::ops::movement::ordering::{length_of, trusted};
use crate::ops::prelude::*;
use kilnc_ir::KernelBuilder;

pub const OPERATORS: &[Operator] = &[op("Tokenizer", tokenize).domain("com.microsoft")];

/// ASCII's start and end of text, which `mark` puts around each string's tokens.
const MARKS: [u8; 2] = [2, 3];

enum Rule {
    /// The tokens are its matches.
    Tokens(Table),
    /// Each in turn cuts its matches out of what the earlier ones left.
    Separators(Vec<Table>),
}

fn rule(cx: &Context) -> Result<Rule> {
    match (cx.opt_strings("separators").unwrap_or_default().as_slice(), cx.opt_bytes("tokenexp")) {
        ([], Some(pattern)) if pattern[..] != *b"." && !pattern.is_empty() => {
            table(&pattern).map(Rule::Tokens)
        }
        ([], Some(pattern)) if !pattern.is_empty() => table(b"(?s).").map(Rule::Tokens),
        ([], _) => bail!("one of the attributes 'separators' and 'tokenexp' must be set"),
        ([only], _) if only.is_empty() => table(b"(?s).").map(Rule::Tokens),
        (patterns, _) => {
            patterns.iter().map(|pattern| table(pattern)).collect::<Result<_>>().map(Rule::Separators)
        }
    }
}

/// One string of the input.
struct Text<'a> {
    strings: &'a StringTensor,
    at: &'a [Index],
}

impl Text<'_> {
    fn byte(&self, position: &Index) -> Expr {
        self.strings.byte(self.at, &position.clamped(0, self.strings.width() - 1))
    }

    fn starts_character(&self, position: &Index) -> Expr {
        !(self.byte(position) & 0xC0).equals(0x80)
    }

    fn characters(&self, from: &Index, to: &Index) -> Expr {
        sum(&[(to - from).greatest(0)], |i| self.starts_character(&(from + &i[0])).cast(Elem::I64))
    }

    /// The end of the longest match at `from` within the bytes `first..end`, or -1.
    fn match_end(&self, kernel: &mut KernelBuilder, table: &Table, [first, from, end]: [&Index; 3]) -> Index {
        let state = kernel
            .local(from.equals(first).select(table.start(None), table.start(Some(self.byte(&(from - 1))))));
        let cursor = kernel.local(from);
        let found = kernel.local(Expr::int(Elem::I64, -1));
        let position = trusted(cursor.get());
        kernel.repeat_while(position.below(end).and(state.get().above(0)), |kernel| {
            kernel.set(&state, table.next(&state.get(), self.byte(&position)));
            kernel.when(table.has_matched(&state.get()), |kernel| kernel.set(&found, &position));
            kernel.set(&cursor, cursor.get() + 1);
        });
        kernel.when(position.equals(end).and(table.accepts(&state.get())), |kernel| kernel.set(&found, end));
        found.get().to_index()
    }

    /// Calls `visit` with the bounds of each match in `first..end` that has at least `least` characters.
    fn each_match(
        &self,
        kernel: &mut KernelBuilder,
        (table, least): (&Table, i64),
        [first, end]: [&Index; 2],
        visit: impl FnOnce(&mut KernelBuilder, &Index, &Index),
    ) {
        let cursor = kernel.local(first);
        kernel.repeat_while(trusted(cursor.get()).below(end), |kernel| {
            let from = kernel.keep_index(trusted(cursor.get()));
            kernel.set(&cursor, cursor.get() + 1);
            kernel.when(self.starts_character(&from), |kernel| {
                let to = self.match_end(kernel, table, [first, &from, end]);
                kernel.when(self.characters(&from, &to).at_least(least), |kernel| {
                    visit(kernel, &from, &to);
                    kernel.set(&cursor, &to);
                });
            });
        });
    }

    /// Calls `visit` with the bounds of each longest run of bytes that are not cut out.
    fn each_run(
        &self,
        kernel: &mut KernelBuilder,
        cuts: &Value,
        visit: impl FnOnce(&mut KernelBuilder, &Index, &Index),
    ) {
        let length = length_of(self.strings, self.at);
        let cursor = kernel.local(Expr::zero(Elem::I64));
        let position = trusted(cursor.get());
        let is_kept = position.below(&length).select(!at!(cuts[position.least(cuts.count() - 1)]), false);
        kernel.repeat_while(position.below(&length), |kernel| {
            let from = kernel.keep_index(position.clone());
            kernel.repeat_while(is_kept, |kernel| kernel.set(&cursor, cursor.get() + 1));
            let to = kernel.keep_index(position.clone());
            visit(kernel, &from, &to);
            kernel.set(&cursor, cursor.get() + 1);
        });
    }

    fn each_token(
        &self,
        kernel: &mut KernelBuilder,
        rule: &Rule,
        least: i64,
        visit: impl FnOnce(&mut KernelBuilder, &Index, &Index),
    ) {
        let separators = match rule {
            Rule::Separators(separators) => separators,
            Rule::Tokens(table) => {
                return self.each_match(
                    kernel,
                    (table, least),
                    [&0.into(), &length_of(self.strings, self.at)],
                    visit,
                );
            }
        };
        let cuts = kernel.scratch(Elem::Bool, &shape![self.strings.width()]);
        kernel.repeat_over(cuts.shape(), |kernel, at| kernel.store(&cuts, at, false));
        for table in separators {
            self.each_run(kernel, &cuts, |kernel, first, end| {
                self.each_match(kernel, (table, 1), [first, end], |kernel, from, to| {
                    let cut = |kernel: &mut KernelBuilder, i: &Index| {
                        kernel.store(&cuts, &[(from + i).least(cuts.count() - 1)], true)
                    };
                    kernel.repeat((to - from).greatest(0), cut);
                });
            });
        }
        self.each_run(kernel, &cuts, |kernel, from, to| {
            kernel.when(self.characters(from, to).at_least(least), |kernel| visit(kernel, from, to));
        });
    }
}

fn tokenize(cx: &mut Context) -> Result<Outputs> {
    let x = cx.string_input(0)?;
    let rule = rule(cx)?;
    let least = cx.positive("mincharnum")?;
    let rank = x.shape().len();
    ensure_shapes!(
        (1..=2).contains(&rank),
        "the input has shape {}, and must have rank 1 or 2",
        list(x.shape())
    );
    if let Rule::Separators(tables) = &rule {
        ensure!(!tables.iter().any(Table::matches_empty), "a separator must not match the empty string");
    }
    let padding = StringTensor::constant(&[], &[cx.bytes("pad_value")?])?;
    let marks = i64::from(cx.flag("mark"));
    let most = (x.width() / least).greatest(1);
    let (starts, lengths, counts, columns) = cx.kernel(|kernel| {
        let [starts, lengths] =
            [(); 2].map(|()| kernel.output(Elem::I32, &[x.shape(), &shape![&most]].concat()));
        let counts = kernel.output(Elem::I64, x.shape());
        let columns = kernel.output(Elem::I64, &[]);
        kernel.repeat_over(x.shape(), |kernel, at| {
            Text { strings: &x, at }.each_token(kernel, &rule, least, |kernel, from, to| {
                let slot = [at, &[trusted(counts.at(at)).least(&most - 1)]].concat();
                kernel.store(&starts, &slot, from);
                kernel.store(&lengths, &slot, to - from);
                kernel.store(&counts, at, counts.at(at) + 1);
            });
            kernel.store(&columns, &[], columns.at(&[]).greatest(counts.at(at)));
        });
        // With no token at all there are no marks either.
        kernel.store(&columns, &[], columns.at(&[]) + columns.at(&[]).least(1) * (2 * marks));
        (starts, lengths, counts, columns)
    });
    let shape = [x.shape(), &[cx.counted_extent(&columns, &(&most + 2 * marks), rank)?]].concat();
    // A column holds a token, a mark or the padding.
    let pick = |at: &[Index], token: &dyn Fn(&[Index]) -> Expr, mark: &dyn Fn(u8) -> Expr, padding: Expr| {
        let number = &at[rank] - marks;
        let count = counts.at(&at[..rank]).to_index();
        let slot = [&at[..rank], &[number.clamped(0, &most - 1)]].concat();
        let after = number.equals(&count).and(marks == 1).select(mark(MARKS[1]), padding);
        number.below(0).select(mark(MARKS[0]), number.below(count).select(token(&slot), after))
    };
    let bytes = cx.compute(Elem::U8, &[&shape[..], &[x.width().greatest(padding.width())]].concat(), |at| {
        let text = Text { strings: &x, at: &at[..rank] };
        let position = &at[rank + 1];
        let token = |slot: &[Index]| text.byte(&(starts.at(slot).to_index() + position));
        pick(at, &token, &|mark| Expr::int(Elem::U8, mark.into()), padding.byte_or_zero(&[], position))
    });
    let lengths = cx.compute(Elem::I32, &shape, |at| {
        pick(at, &|slot| lengths.at(slot), &|_| Expr::int(Elem::I32, 1), padding.lengths.at(&[]))
    });
    Ok(StringTensor { bytes, lengths }.into())
}
