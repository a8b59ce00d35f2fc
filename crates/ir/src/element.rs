//! Element types and their encodings.

use std::fmt;

/// The family of an [`ElementType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElementKind {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
    /// Orders side effects and holds no data.
    Token,
}

macro_rules! element_types {
    ($($variant:ident $name:literal $kind:ident $bits:literal,)*) => {
        /// The type of an array's elements.
        ///
        /// Elements are little-endian. One narrower than a byte takes a whole byte and lies in its low bits: writers
        /// clear the other bits, and readers ignore them. A `Bool` is written as 0 or 1, and is true unless it is 0.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum ElementType {
            $($variant,)*
        }

        impl ElementType {
            pub const ALL: &[ElementType] = &[$(Self::$variant,)*];

            /// The spelling in StableHLO text.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub const fn kind(self) -> ElementKind {
                match self {
                    $(Self::$variant => ElementKind::$kind,)*
                }
            }

            /// The number of bits that carry meaning.
            pub const fn bits(self) -> u32 {
                match self {
                    $(Self::$variant => $bits,)*
                }
            }
        }
    };
}

element_types! {
    Bool "i1" Bool 1,
    I2 "i2" Signed 2,
    I4 "i4" Signed 4,
    I8 "i8" Signed 8,
    I16 "i16" Signed 16,
    I32 "i32" Signed 32,
    I64 "i64" Signed 64,
    U2 "ui2" Unsigned 2,
    U4 "ui4" Unsigned 4,
    U8 "ui8" Unsigned 8,
    U16 "ui16" Unsigned 16,
    U32 "ui32" Unsigned 32,
    U64 "ui64" Unsigned 64,
    F4E2M1Fn "f4E2M1FN" Float 4,
    F6E2M3Fn "f6E2M3FN" Float 6,
    F6E3M2Fn "f6E3M2FN" Float 6,
    F8E3M4 "f8E3M4" Float 8,
    F8E4M3 "f8E4M3" Float 8,
    F8E4M3Fn "f8E4M3FN" Float 8,
    F8E4M3Fnuz "f8E4M3FNUZ" Float 8,
    F8E4M3B11Fnuz "f8E4M3B11FNUZ" Float 8,
    F8E5M2 "f8E5M2" Float 8,
    F8E5M2Fnuz "f8E5M2FNUZ" Float 8,
    F8E5M3Fnu "f8E5M3FNU" Float 8,
    F8E8M0Fnu "f8E8M0FNU" Float 8,
    Bf16 "bf16" Float 16,
    F16 "f16" Float 16,
    F32 "f32" Float 32,
    F64 "f64" Float 64,
    C64 "complex<f32>" Complex 64,
    C128 "complex<f64>" Complex 128,
    Token "token" Token 0,
}

/// How a floating-point format spends its special encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The largest exponent holds the infinities and the NaNs.
    Ieee,
    /// No infinities. NaN has every exponent and mantissa bit set.
    NanAllOnes,
    /// No infinities and one zero. NaN takes the place of negative zero.
    NanNegativeZero,
    /// Every encoding is a finite number.
    None,
}

/// The layout of a floating-point type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatFormat {
    pub signed: bool,
    pub exponent_bits: u32,
    /// A format with no mantissa has neither a zero nor subnormal numbers.
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

impl ElementType {
    /// The bytes that one element takes in memory.
    pub const fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    pub const fn is_integer(self) -> bool {
        matches!(self.kind(), ElementKind::Signed | ElementKind::Unsigned)
    }

    /// True for signed integers only.
    pub const fn is_signed(self) -> bool {
        matches!(self.kind(), ElementKind::Signed)
    }

    pub const fn is_float(self) -> bool {
        matches!(self.kind(), ElementKind::Float)
    }

    pub const fn is_complex(self) -> bool {
        matches!(self.kind(), ElementKind::Complex)
    }

    /// The type of a complex number's parts. Any other type is its own.
    pub const fn component(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The complex type whose parts have this type.
    pub const fn complex(self) -> Option<Self> {
        match self {
            Self::F32 => Some(Self::C64),
            Self::F64 => Some(Self::C128),
            _ => None,
        }
    }

    /// The integer type of the given width.
    pub fn integer(signed: bool, bits: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|it| it.is_integer() && it.is_signed() == signed && it.bits() == bits)
    }

    /// The least and greatest values of an integer type or of `Bool`.
    pub const fn integer_range(self) -> (i128, i128) {
        if self.is_signed() {
            (-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1)
        } else {
            (0, (1 << self.bits()) - 1)
        }
    }

    pub const fn float_format(self) -> Option<FloatFormat> {
        let (exponent_bits, mantissa_bits, bias, specials) = match self {
            Self::F4E2M1Fn => (2, 1, 1, Specials::None),
            Self::F6E2M3Fn => (2, 3, 1, Specials::None),
            Self::F6E3M2Fn => (3, 2, 3, Specials::None),
            Self::F8E3M4 => (3, 4, 3, Specials::Ieee),
            Self::F8E4M3 => (4, 3, 7, Specials::Ieee),
            Self::F8E4M3Fn => (4, 3, 7, Specials::NanAllOnes),
            Self::F8E4M3Fnuz => (4, 3, 8, Specials::NanNegativeZero),
            Self::F8E4M3B11Fnuz => (4, 3, 11, Specials::NanNegativeZero),
            Self::F8E5M2 => (5, 2, 15, Specials::Ieee),
            Self::F8E5M2Fnuz => (5, 2, 16, Specials::NanNegativeZero),
            Self::F8E5M3Fnu => (5, 3, 15, Specials::NanAllOnes),
            Self::F8E8M0Fnu => (8, 0, 127, Specials::NanAllOnes),
            Self::Bf16 => (8, 7, 127, Specials::Ieee),
            Self::F16 => (5, 10, 15, Specials::Ieee),
            Self::F32 => (8, 23, 127, Specials::Ieee),
            Self::F64 => (11, 52, 1023, Specials::Ieee),
            _ => return None,
        };
        Some(FloatFormat {
            signed: !matches!(self, Self::F8E5M3Fnu | Self::F8E8M0Fnu),
            exponent_bits,
            mantissa_bits,
            bias,
            specials,
        })
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FloatFormat {
    fn sign_bit(self) -> u64 {
        u64::from(self.signed) << (self.exponent_bits + self.mantissa_bits)
    }

    fn all_ones(self) -> u64 {
        (1 << (self.exponent_bits + self.mantissa_bits)) - 1
    }

    /// The encoding of the greatest finite number.
    pub fn largest(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.all_ones() - (1 << self.mantissa_bits),
            Specials::NanAllOnes => self.all_ones() - 1,
            Specials::NanNegativeZero | Specials::None => self.all_ones(),
        }
    }

    /// The encoding that NaN converts to. A format with no NaN gives negative zero.
    pub fn nan(self) -> u64 {
        match self.specials {
            Specials::Ieee => (self.largest() + 1) | 1 << (self.mantissa_bits - 1),
            Specials::NanAllOnes => self.all_ones(),
            Specials::NanNegativeZero | Specials::None => self.sign_bit(),
        }
    }

    /// The number that `bits` encode. Every format fits in an `f64` exactly.
    pub fn decode(self, bits: u64) -> f64 {
        if self.mantissa_bits == 52 {
            return f64::from_bits(bits);
        }
        let (negative, magnitude) = (bits & self.sign_bit() != 0, bits & self.all_ones());
        let (exponent, fraction) = (magnitude >> self.mantissa_bits, magnitude & ((1 << self.mantissa_bits) - 1));
        let value = if self.specials == Specials::NanNegativeZero && negative && magnitude == 0 {
            f64::NAN
        } else if magnitude > self.largest() {
            if self.specials == Specials::Ieee && fraction == 0 { f64::INFINITY } else { f64::NAN }
        } else if exponent == 0 && self.mantissa_bits > 0 {
            fraction as f64 * power_of_two(1 - self.bias - self.mantissa_bits as i32)
        } else {
            let significand = fraction | 1 << self.mantissa_bits;
            significand as f64 * power_of_two(exponent as i32 - self.bias - self.mantissa_bits as i32)
        };
        if negative { -value } else { value }
    }

    /// The nearest encoding, ties to even. Overflow gives infinity, else NaN, else the greatest number.
    pub fn encode(self, value: f64) -> u64 {
        if self.mantissa_bits == 52 {
            return value.to_bits();
        }
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        if value.is_nan() || (!self.signed && value < 0.0) || (self.mantissa_bits == 0 && value == 0.0) {
            return self.nan() | sign;
        }
        let least_exponent = i32::from(self.mantissa_bits > 0) - self.bias;
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(least_exponent, 512);
        let steps = (value.abs() * power_of_two(self.mantissa_bits as i32 - exponent)).round_ties_even();
        // A significand that rounds up to the next power of two carries into the exponent by this addition.
        let base = i64::from(exponent + self.bias - 1) << self.mantissa_bits;
        let magnitude = base.saturating_add(steps as i64).max(0) as u64;
        match self.specials {
            Specials::NanNegativeZero if magnitude == 0 => 0,
            _ if magnitude <= self.largest() => sign | magnitude,
            Specials::Ieee => sign | (self.largest() + 1),
            Specials::NanAllOnes | Specials::NanNegativeZero => sign | self.nan(),
            Specials::None => sign | self.largest(),
        }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
