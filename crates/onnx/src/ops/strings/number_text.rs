//! Cast between numbers and decimal text, without the C library's locale-dependent functions.

use crate::ops::prelude::*;
use kilnc_ir::{KernelBuilder, Local};

/// Floats are written as by `%.8g`, as ONNX Runtime writes them.
const SIGNIFICANT_DIGITS: i64 = 8;

/// Room for a sign and the 20 digits of the largest integer.
const WIDTH: i64 = 21;

fn int(value: i64) -> Expr {
    Expr::int(Elem::I64, value)
}

/// `value * 10^exponent`, in two steps so that neither power overflows where the result does not.
fn times_ten_to(value: Expr, exponent: &Expr) -> Expr {
    let first = exponent.abs().least(300);
    let power = |exponent: Expr| Expr::float(Elem::F64, 10.0).pow(exponent.least(300).cast(Elem::F64));
    let a = power(first.clone());
    let b = power(exponent.abs() - first);
    exponent.below(0).select(&value / &a / &b, &value * &a * &b)
}

/// Reads one string from the left.
struct Reader<'a> {
    text: &'a StringTensor,
    at: &'a [Index],
    position: Local,
}

impl Reader<'_> {
    fn peek(&self, ahead: usize) -> Expr {
        self.text.byte_or_zero(self.at, &(self.position.index().greatest(0) + ahead)).cast(Elem::I64)
    }

    /// Passes over `count` bytes if the condition holds, and gives whether it did.
    fn skip_if(&self, kernel: &mut KernelBuilder, condition: Expr, count: usize) -> Expr {
        let found = kernel.keep(condition);
        kernel.set(&self.position, self.position.get() + found.select(int(count as i64), 0));
        found
    }

    /// Passes over a word, whose letters may have either case.
    fn word(&self, kernel: &mut KernelBuilder, word: &str) -> Expr {
        let same = |(n, byte): (usize, u8)| {
            (self.peek(n) | if byte.is_ascii_lowercase() { 32 } else { 0 }).equals(i64::from(byte))
        };
        self.skip_if(kernel, Expr::every(word.bytes().enumerate().map(same)), word.len())
    }

    fn sign(&self, kernel: &mut KernelBuilder) -> Expr {
        let negative = self.word(kernel, "-");
        self.skip_if(kernel, (!&negative).and(self.peek(0).equals(i64::from(b'+'))), 1);
        negative
    }

    fn blanks(&self, kernel: &mut KernelBuilder) {
        let is_blank = self.peek(0).equals(32).or(self.peek(0).at_least(9).and(self.peek(0).at_most(13)));
        kernel.repeat_while(is_blank, |kernel| kernel.set(&self.position, self.position.get() + 1));
    }

    /// Passes each digit of a run to `take`, and gives whether there was one.
    fn digits(&self, kernel: &mut KernelBuilder, take: impl FnOnce(&mut KernelBuilder, Expr)) -> Expr {
        let digit = self.peek(0) - i64::from(b'0');
        let start = kernel.keep(self.position.get());
        kernel.repeat_while(digit.at_least(0).and(digit.at_most(9)), |kernel| {
            take(kernel, digit.clone());
            kernel.set(&self.position, self.position.get() + 1);
        });
        kernel.keep(self.position.get().above(start))
    }
}

/// The numbers that strings spell, as `F64`, or as 64-bit integers for an integer type. Any other text is a fault.
pub fn parsed(cx: &mut Context, text: &StringTensor, to: Elem) -> Value {
    let elem = match to {
        _ if to.is_unsigned_int() => Elem::U64,
        _ if to.is_signed_int() => Elem::I64,
        _ => Elem::F64,
    };
    cx.kernel(|kernel| {
        let numbers = kernel.output(elem, text.shape());
        kernel.repeat_over(text.shape(), |kernel, at| {
            let reader = Reader { text, at, position: kernel.local(int(0)) };
            reader.blanks(kernel);
            let negative = reader.sign(kernel);
            let digits = kernel.local(Expr::zero(Elem::U64));
            let scale = kernel.local(int(0));
            // A digit that no longer fits only moves the decimal point.
            let take = |kernel: &mut KernelBuilder, digit: Expr, in_fraction: i64| {
                let digit = digit.cast(Elem::U64);
                let fits = kernel.keep(digits.get().at_most(!&digit / 10));
                kernel.set(&digits, fits.select(digits.get() * 10 + digit, &digits));
                kernel.set(&scale, scale.get() + fits.select(int(0), 1) - in_fraction);
            };
            let has_whole = reader.digits(kernel, |kernel, digit| take(kernel, digit, 0));
            reader.word(kernel, ".");
            let is_number = has_whole.or(reader.digits(kernel, |kernel, digit| take(kernel, digit, 1)));
            let has_exponent = reader.word(kernel, "e");
            kernel.when(has_exponent, |kernel| {
                let negative = reader.sign(kernel);
                let exponent = kernel.local(int(0));
                let any = reader.digits(kernel, |k, digit| {
                    k.set(&exponent, (exponent.get() * 10 + digit).least(1 << 30))
                });
                kernel.require(any.and(&is_number), Status::InvalidValue);
                kernel.set(&scale, scale.get() + negative.select(-exponent.get(), &exponent));
            });
            let magnitude = kernel.local(times_ten_to(digits.get().cast(Elem::F64), &scale.get()));
            kernel.when(!&is_number, |kernel| {
                let is_nan = reader.word(kernel, "nan");
                let is_infinite = reader.word(kernel, "inf");
                kernel.when(is_infinite.clone(), |kernel| drop(reader.word(kernel, "inity")));
                kernel.require(&is_nan ^ is_infinite, Status::InvalidValue);
                kernel.set(&magnitude, is_nan.select(Expr::float(Elem::F64, f64::NAN), f64::INFINITY));
            });
            reader.blanks(kernel);
            kernel.require(
                reader.position.get().equals(text.lengths.at(at).cast(Elem::I64)),
                Status::InvalidValue,
            );
            let real = negative.select(-magnitude.get(), &magnitude).cast(elem);
            let is_exact = is_number.and(scale.get().equals(0)).and(elem.is_int());
            kernel.store(
                &numbers,
                at,
                is_exact.select(negative.select(-digits.get(), &digits).cast(elem), real),
            );
        });
        numbers
    })
}

/// Appends to one string.
struct Writer<'a> {
    bytes: &'a Value,
    at: &'a [Index],
    length: Local,
}

impl Writer<'_> {
    fn byte(&self, kernel: &mut KernelBuilder, byte: Expr) {
        kernel.store(self.bytes, &[self.at, &[self.length.index().clamped(0, WIDTH - 1)]].concat(), byte);
        kernel.set(&self.length, self.length.get() + 1);
    }

    fn word(&self, kernel: &mut KernelBuilder, word: &str) {
        for byte in word.bytes() {
            self.byte(kernel, int(byte.into()));
        }
    }

    /// A `U64` divided by `10^decimals`, with at least `whole` digits before the point and no zeros at the end.
    fn decimal(&self, kernel: &mut KernelBuilder, number: Expr, whole: i64, decimals: Expr) {
        let number = kernel.local(number);
        let decimals = kernel.local(decimals);
        kernel.repeat_while(decimals.get().above(0).and((number.get() % 10).equals(0)), |kernel| {
            kernel.set(&number, number.get() / 10);
            kernel.set(&decimals, decimals.get() - 1);
        });
        let unit = kernel.local(Expr::int(Elem::U64, 1));
        let place = kernel.local(int(1));
        let is_longer =
            (number.get() / unit.get()).at_least(10).or(place.get().below(decimals.get() + whole));
        kernel.repeat_while(is_longer, |kernel| {
            kernel.set(&unit, unit.get() * 10);
            kernel.set(&place, place.get() + 1);
        });
        kernel.repeat_while(place.get().above(0), |kernel| {
            kernel.when(place.get().equals(&decimals), |kernel| self.word(kernel, "."));
            self.byte(kernel, number.get() / unit.get() % 10 + i64::from(b'0'));
            kernel.set(&unit, unit.get() / 10);
            kernel.set(&place, place.get() - 1);
        });
    }

    /// A finite `F64` that is not negative.
    fn real(&self, kernel: &mut KernelBuilder, value: &Expr) {
        let estimate = (value.log() * std::f64::consts::LOG10_E).floor().cast(Elem::I64) - 1;
        let exponent = kernel.local(value.equals(0).select(int(0), estimate));
        let decimals = int(SIGNIFICANT_DIGITS - 1) - exponent.get();
        let digits = times_ten_to(value.clone(), &decimals).round_even().cast(Elem::U64);
        let is_too_long = digits.at_least(10i64.pow(SIGNIFICANT_DIGITS as u32));
        kernel.repeat_while(is_too_long, |kernel| kernel.set(&exponent, exponent.get() + 1));
        let is_plain = kernel.keep(exponent.get().at_least(-4).and(exponent.get().below(SIGNIFICANT_DIGITS)));
        self.decimal(kernel, digits, 1, is_plain.select(decimals, SIGNIFICANT_DIGITS - 1));
        kernel.when(!is_plain, |kernel| {
            self.word(kernel, "e");
            self.byte(kernel, exponent.get().below(0).select(int(b'-'.into()), i64::from(b'+')));
            self.decimal(kernel, exponent.get().abs().cast(Elem::U64), 2, int(0));
        });
    }
}

pub fn printed(cx: &mut Context, x: &Value) -> StringTensor {
    cx.kernel(|kernel| {
        let bytes = kernel.output(Elem::U8, &[x.shape(), &shape![WIDTH]].concat());
        let lengths = kernel.output(Elem::I32, x.shape());
        kernel.repeat_over(x.shape(), |kernel, at| {
            let writer = Writer { bytes: &bytes, at, length: kernel.local(int(0)) };
            if x.elem().is_float() {
                let value = kernel.keep(x.at(at).cast(Elem::F64));
                let is_negative = value.bitcast(Elem::I64).below(0).and(!value.is_nan());
                kernel.when(is_negative, |kernel| writer.word(kernel, "-"));
                kernel.when(value.is_nan(), |kernel| writer.word(kernel, "NaN"));
                kernel.when(value.abs().equals(f64::INFINITY), |kernel| writer.word(kernel, "INF"));
                kernel.when(value.abs().below(f64::INFINITY), |kernel| writer.real(kernel, &value.abs()));
            } else {
                let is_negative = if x.elem().is_signed_int() { x.at(at).below(0) } else { false.into() };
                let bits = x.at(at).cast(Elem::U64);
                kernel.when(is_negative.clone(), |kernel| writer.word(kernel, "-"));
                writer.decimal(kernel, is_negative.select(-&bits, &bits), 1, int(0));
            }
            kernel.store(&lengths, at, writer.length.get());
        });
        StringTensor { bytes, lengths }
    })
}
