//! A mutation that keeps a program's types in agreement, where changing single bytes would only reach the verifier.

use std::ops::Range;

use fastrand::Rng;

const NUMBERS: &str = "0 0 1 1 2 3 4 5 7 8 16 17 33 64 255 1000 65536 1000003 2147483647 2147483648 4294967296 \
                       1099511627776 281474976710656 4611686018427387904 9223372036854775807";
/// A word may become another of its family.
const FAMILIES: [&str; 6] = [
    "i1 i2 i4 i8 i16 i32 i64 ui2 ui4 ui8 ui16 ui32 ui64 f16 bf16 f32 f64 f8E4M3FN f8E5M2 f8E8M0FNU f4E2M1FN f6E2M3FN \
     complex<f32> complex<f64>",
    "add subtract multiply divide remainder power maximum minimum and or xor atan2 shift_left shift_right_logical",
    "abs negate sign floor ceil not popcnt exponential log tanh sine sqrt rsqrt cbrt logistic real convert",
    "EQ NE LT LE GT GE",
    "true false",
    "FFT IFFT RFFT IRFFT",
];

/// Sizes, element types and names. The `x` between sizes belongs to none.
fn words(text: &[u8]) -> Vec<Range<usize>> {
    let (mut words, mut start) = (Vec::new(), 0);
    while start < text.len() {
        let is_number = text[start].is_ascii_digit();
        let is_separator = text[start] == b'x' && start > 0 && text[start - 1].is_ascii_digit();
        let belongs =
            |byte: &&u8| byte.is_ascii_digit() || !is_number && (byte.is_ascii_alphabetic() || b"_%".contains(byte));
        let length = if is_separator { 0 } else { text[start..].iter().take_while(belongs).count() };
        words.extend((length > 0).then_some(start..start + length));
        start += length.max(1);
    }
    words
}

/// Replaces a word: everywhere, from some place on, or once.
pub fn replace_word(text: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let words = words(text);
    let family = |word: &[u8]| match word[0].is_ascii_digit() {
        true => Some(NUMBERS),
        false => FAMILIES.into_iter().find(|family| family.split(' ').any(|member| member.as_bytes() == word)),
    };
    let (chosen, family) = (0..8).find_map(|_| {
        let word = random.choice(&words)?;
        Some((word, family(&text[word.clone()])?))
    })?;
    let replacement = random.choice(family.split(' ').collect::<Vec<_>>())?;
    let reach = random.choice([0..text.len(), 0..text.len(), chosen.start..text.len(), chosen.clone()])?;

    let (mut changed, mut done) = (Vec::new(), 0);
    for word in words.iter().filter(|&word| reach.contains(&word.start) && text[word.clone()] == text[chosen.clone()]) {
        changed.extend(text[done..word.start].iter().chain(replacement.as_bytes()));
        done = word.end;
    }
    changed.extend(&text[done..]);
    Some(changed)
}
