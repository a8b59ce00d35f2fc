//! The values of floating-point types of eight bits or fewer.

use tenon_loader::ElementType;

/// How a format spells what is not a finite number.
enum Specials {
    None,
    /// The largest exponent means infinity or NaN.
    Ieee,
    /// A magnitude of all ones is NaN.
    AllOnes,
    /// What would be negative zero is NaN.
    NegativeZero,
}

/// The number that a byte stands for, if the type is a narrow float of a known format.
pub fn decode(element_type: ElementType, byte: u8) -> Option<f64> {
    use ElementType::*;
    let (exponent_bits, fraction_bits, bias, specials) = match element_type {
        F4E2M1Fn => (2, 1, 1, Specials::None),
        F6E2M3Fn => (2, 3, 1, Specials::None),
        F6E3M2Fn => (3, 2, 3, Specials::None),
        F8E3M4 => (3, 4, 3, Specials::Ieee),
        F8E4M3 => (4, 3, 7, Specials::Ieee),
        F8E4M3Fn => (4, 3, 7, Specials::AllOnes),
        F8E4M3Fnuz => (4, 3, 8, Specials::NegativeZero),
        F8E4M3B11Fnuz => (4, 3, 11, Specials::NegativeZero),
        F8E5M2 => (5, 2, 15, Specials::Ieee),
        F8E5M2Fnuz => (5, 2, 16, Specials::NegativeZero),
        F8E5M3Fnu => (5, 3, 15, Specials::AllOnes),
        F8E8M0Fnu => return Some(if byte == u8::MAX { f64::NAN } else { 2f64.powi(i32::from(byte) - 127) }),
        _ => return None,
    };
    let (sign_bit, unit): (i32, i32) = (1 << (exponent_bits + fraction_bits), 1 << fraction_bits);
    let (is_negative, magnitude) = (i32::from(byte) & sign_bit != 0, i32::from(byte) % sign_bit);
    let (exponent, fraction) = (magnitude / unit, f64::from(magnitude % unit) / f64::from(unit));
    let value = match specials {
        Specials::Ieee if magnitude == sign_bit - unit => f64::INFINITY,
        Specials::Ieee if magnitude > sign_bit - unit => f64::NAN,
        Specials::AllOnes if magnitude == sign_bit - 1 => f64::NAN,
        Specials::NegativeZero if is_negative && magnitude == 0 => f64::NAN,
        _ if exponent == 0 => fraction * 2f64.powi(1 - bias),
        _ => (1.0 + fraction) * 2f64.powi(exponent - bias),
    };
    Some(if is_negative { -value } else { value })
}
