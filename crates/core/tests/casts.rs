//! Every cast, against Rust's `as` and a search for the nearest value of each small float.

use std::{cmp::Ordering, sync::LazyLock};

use tensorlift_core::{
    DType::{self, *},
    Kind,
    cast::{cast_bits, cast_slice},
};

#[derive(Clone, Copy)]
enum Number {
    Float(f64),
    Int(i128),
}

/// The finite values of a small float that are not negative, in the order of their codes. Where it
/// overflows to infinity, the power of two that rounds so comes last.
fn values_of(dtype: DType) -> Option<&'static [f64]> {
    fn table(fraction_bits: u32, bias: i32, codes: i32) -> Vec<f64> {
        let steps = 1 << fraction_bits;
        let value = |code: i32| match (code / steps, f64::from(code % steps) / f64::from(steps)) {
            (0, fraction) => fraction * 2f64.powi(1 - bias),
            (exponent, fraction) => (1.0 + fraction) * 2f64.powi(exponent - bias),
        };
        (0..codes).map(value).collect()
    }
    static TABLES: LazyLock<[Vec<f64>; 4]> = LazyLock::new(|| {
        [table(10, 15, 0x7C01), table(7, 127, 0x7F81), table(3, 7, 0x7F), table(2, 15, 0x7C)]
    });
    [F16, BF16, F8E4M3, F8E5M2].iter().position(|&small| small == dtype).map(|at| &TABLES[at][..])
}

fn decode(bits: u64, dtype: DType) -> Number {
    let unused = 64 - 8 * dtype.size();
    match dtype {
        F64 => Number::Float(f64::from_bits(bits)),
        F32 => Number::Float(f32::from_bits(bits as u32).into()),
        F16 => Number::Float(half::f16::from_bits(bits as u16).to_f64()),
        BF16 => decode(bits << 16, F32),
        F8E5M2 => decode(bits << 8, F16),
        F8E4M3 => {
            let magnitude = values_of(dtype).unwrap().get(bits as usize & 0x7F);
            Number::Float(magnitude.unwrap_or(&f64::NAN) * if bits < 0x80 { 1.0 } else { -1.0 })
        }
        Bool => Number::Int((bits != 0).into()),
        _ if dtype.is_signed_int() => Number::Int(((bits << unused) as i64 >> unused).into()),
        _ => Number::Int(bits.into()),
    }
}

fn nearest(number: Number, values: &[f64], sign: u64) -> u64 {
    let compare = |value: f64| match number {
        Number::Float(x) => x.abs().total_cmp(&value),
        Number::Int(x) => x.abs().cmp(&(value as i128)).then(0f64.total_cmp(&value.fract())),
    };
    let above = values.partition_point(|&value| compare(value).is_gt()).clamp(1, values.len() - 1);
    let code = match compare(values[above - 1].midpoint(values[above])) {
        Ordering::Less => above - 1,
        Ordering::Equal => above & !1,
        Ordering::Greater => above,
    };
    match number {
        Number::Float(x) if x.is_nan() => sign - 1,
        Number::Float(x) => code as u64 | (sign * u64::from(x.is_sign_negative())),
        Number::Int(x) => code as u64 | (sign * u64::from(x < 0)),
    }
}

fn encode(number: Number, dtype: DType) -> u64 {
    macro_rules! native {
        ($x:ident, $zero:literal) => {
            match dtype {
                F64 => ($x as f64).to_bits(),
                F32 => ($x as f32).to_bits().into(),
                I8 => ($x as i8).cast_unsigned().into(),
                I16 => ($x as i16).cast_unsigned().into(),
                I32 => ($x as i32).cast_unsigned().into(),
                I64 => ($x as i64).cast_unsigned(),
                U8 => ($x as u8).into(),
                U16 => ($x as u16).into(),
                U32 => ($x as u32).into(),
                U64 => $x as u64,
                Bool => ($x != $zero).into(),
                _ => nearest(number, values_of(dtype).unwrap(), 1 << (8 * dtype.size() - 1)),
            }
        };
    }
    match number {
        Number::Float(x) => native!(x, 0.0),
        Number::Int(x) => native!(x, 0),
    }
}

/// Checks both `cast_bits` and `cast_slice`, the latter on unaligned memory.
fn check(values: &[u64], from: DType) {
    let mut source = vec![0];
    values.iter().for_each(|bits| source.extend(&bits.to_le_bytes()[..from.size()]));
    for to in DType::ALL {
        let is_nan = |bits| matches!(decode(bits, to), Number::Float(x) if x.is_nan());
        let mut dense = vec![0; 1 + values.len() * to.size()];
        cast_slice(&source[1..], from, &mut dense[1..], to);
        for (&bits, dense) in values.iter().zip(dense[1..].chunks(to.size())) {
            let copied = from == to && to != Bool;
            let expected = if copied { bits } else { encode(decode(bits, from), to) };
            let dense = dense.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            for (how, actual) in [("alone", cast_bits(bits, from, to)), ("in a slice", dense)] {
                assert!(
                    actual == expected || (!copied && is_nan(actual) && is_nan(expected)),
                    "{from} {bits:#x} to {to} {how} gave {actual:#x}, not {expected:#x}"
                );
            }
        }
    }
}

#[test]
fn every_value_of_8_and_16_bits_casts_to_every_dtype() {
    for from in DType::ALL.into_iter().filter(|dtype| dtype.size() <= 2) {
        check(&(0..1 << (8 * from.size())).collect::<Vec<_>>(), from);
    }
}

#[test]
fn wide_values_at_and_beside_ties_and_limits_cast_to_every_dtype() {
    let mut rng = fastrand::Rng::with_seed(1);
    for from in DType::ALL.into_iter().filter(|dtype| dtype.size() > 2) {
        let mut centres = vec![0.0, f64::INFINITY, f64::NAN, f64::MAX, f32::MAX.into()];
        centres.extend((-155..130).map(|power| 2f64.powi(power)));
        for small in [F16, BF16, F8E4M3, F8E5M2] {
            let ties = values_of(small).unwrap().windows(2).map(|pair| pair[0].midpoint(pair[1]));
            let last = ties.len() - 1;
            let chosen = |&(at, _): &(usize, f64)| at < 128 || at == last || at % 23 == 0;
            centres.extend(ties.enumerate().filter(chosen).map(|(_, tie)| tie));
        }
        let signed = centres.iter().flat_map(|&x| [x, -x]);
        let mut centres: Vec<u64> = signed.map(|x| encode(Number::Float(x), from)).collect();
        for _ in 0..8000 {
            // A short run of bits is often a tie, for some format.
            let run = (rng.u64(..) >> rng.u32(..64)) << rng.u32(..8 * from.size() as u32);
            centres.extend([run, run.wrapping_neg()]);
            if from.kind() == Kind::Float {
                centres.push(encode(Number::Int(run.into()), from));
            }
        }
        let mask = u64::MAX >> (64 - 8 * from.size());
        let beside = |&bits: &u64| [-1, 0, 1].map(|step| bits.wrapping_add_signed(step) & mask);
        check(&centres.iter().flat_map(beside).collect::<Vec<_>>(), from);
    }
}

#[test]
fn slices_of_every_short_length_cast() {
    let values: Vec<u64> = (0..70).map(|i| 0x3C00 + i).collect();
    for len in 0..values.len() {
        check(&values[..len], F16);
    }
}

#[test]
fn known_hard_cases_give_their_known_results() {
    let from_f32 = |x: f32, to| cast_bits(x.to_bits().into(), F32, to);
    let floats = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -1.9, 300.0];
    assert_eq!(floats.map(|x| from_f32(x, I32) as i32), [0, i32::MAX, i32::MIN, -1, 300]);
    assert_eq!(floats.map(|x| from_f32(x, U8)), [0, 255, 0, 0, 255]);
    assert_eq!(cast_bits((1.0 + 2f64.powi(-11) + 2f64.powi(-30)).to_bits(), F64, F16), 0x3C01);
    let large = [448.0, 464.0, 465.0, -1000.0];
    assert_eq!(large.map(|x| from_f32(x, F8E4M3)), [0x7E, 0x7E, 0x7E, 0xFE]);
    assert_eq!(from_f32(f32::NEG_INFINITY, F8E5M2), 0xFB);
    assert_eq!(cast_bits(0xAB00, U8, Bool), 0, "bits above the dtype are ignored");
}
