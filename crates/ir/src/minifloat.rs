//! One parametric codec for every float narrower than 32 bits.

/// How a format spends its codes on values that are not finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The top exponent holds the infinities and NaNs.
    Ieee,
    /// No infinity; the largest magnitude code is NaN.
    NanAllOnes,
    /// No infinity and no negative zero, whose code is NaN.
    NanNegativeZero,
    /// Every code is finite.
    None,
    /// An exponent alone: no sign, no zero, and the largest code is NaN.
    PowerOfTwo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Minifloat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

impl Minifloat {
    pub fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The code of the largest finite value.
    pub fn largest_code(self) -> u32 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - (1 << self.mantissa_bits) - 1,
            Specials::NanAllOnes | Specials::PowerOfTwo => self.sign_bit() - 2,
            Specials::NanNegativeZero | Specials::None => self.sign_bit() - 1,
        }
    }

    pub fn largest(self) -> f32 {
        self.decode(self.largest_code())
    }

    /// The code that a positive NaN gets. A format without NaN gives negative zero.
    pub fn nan_code(self) -> u32 {
        match self.specials {
            Specials::Ieee => self.largest_code() + 1 + (1 << (self.mantissa_bits - 1)),
            Specials::NanAllOnes | Specials::PowerOfTwo => self.sign_bit() - 1,
            Specials::NanNegativeZero | Specials::None => self.sign_bit(),
        }
    }

    /// The code of a positive value past the largest: infinity, else NaN, else the largest.
    pub fn overflow_code(self) -> u32 {
        self.largest_code() + u32::from(self.specials != Specials::None)
    }

    pub fn decode(self, code: u32) -> f32 {
        if self.specials == Specials::PowerOfTwo {
            return if code == 255 { f32::NAN } else { f32::from_bits((code << 23).max(1 << 22)) };
        }
        let magnitude = code & (self.sign_bit() - 1);
        let value = if self.specials == Specials::NanNegativeZero && code == self.sign_bit() {
            f32::NAN
        } else if magnitude > self.largest_code() {
            let infinite = self.specials == Specials::Ieee && magnitude == self.overflow_code();
            if infinite { f32::INFINITY } else { f32::NAN }
        } else {
            let exponent = (magnitude >> self.mantissa_bits) as i32;
            let leading_one = u32::from(exponent > 0) << self.mantissa_bits;
            let significand = leading_one | (magnitude & ((1 << self.mantissa_bits) - 1));
            libm::ldexpf(significand as f32, exponent.max(1) - self.bias - self.mantissa_bits as i32)
        };
        if code & self.sign_bit() == 0 { value } else { -value }
    }

    /// Rounds to nearest, ties to even (ties upward for a bare exponent). It does not saturate.
    pub fn encode(self, value: f32) -> u32 {
        let bits = value.abs().to_bits();
        if self.specials == Specials::PowerOfTwo {
            return if bits <= 1 << 22 { 0 } else { ((bits + (1 << 22)) >> 23).min(255) };
        }
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        if value.is_nan() {
            return sign | self.nan_code();
        }
        let source_exponent = (bits >> 23) as i32;
        let significand = (bits & 0x7f_ffff) | (u32::from(source_exponent > 0) << 23);
        let exponent = source_exponent.max(1) - 127 + self.bias;
        let dropped = (23 - self.mantissa_bits as i32 + (1 - exponent).max(0)).min(25);
        let rounded = (significand + (1 << (dropped - 1)) - 1 + ((significand >> dropped) & 1)) >> dropped;
        // The leading one of `rounded` adds the last step of the exponent, and a carry adds another.
        let magnitude = (((exponent.max(1) - 1) as u32) << self.mantissa_bits) + rounded;
        match magnitude {
            0 if self.specials == Specials::NanNegativeZero => 0,
            _ if magnitude > self.largest_code() => sign | self.overflow_code(),
            _ => sign | magnitude,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Elem::*;

    #[test]
    fn every_code_survives_a_round_trip() {
        for elem in [F4E2M1, F6E2M3, F6E3M2, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0, F16, BF16] {
            let format = elem.minifloat().unwrap();
            for code in (0..1 << elem.bits()).filter(|&code| !format.decode(code).is_nan()) {
                assert_eq!(format.encode(format.decode(code)), code, "{elem}");
            }
        }
    }

    #[test]
    fn limits_and_ties_follow_the_formats() {
        let largest = [(F16, 65504.0), (F8E4M3Fn, 448.0), (F8E4M3Fnuz, 240.0), (F4E2M1, 6.0), (F6E3M2, 28.0)];
        for (elem, value) in largest {
            assert_eq!(elem.minifloat().unwrap().largest(), value);
        }
        let half = F16.minifloat().unwrap();
        assert_eq!(half.decode(half.encode(2049.0)), 2048.0);
        assert_eq!(half.decode(half.encode(2051.0)), 2052.0);
        assert_eq!(half.decode(half.encode(65520.0)), f32::INFINITY);
    }
}
