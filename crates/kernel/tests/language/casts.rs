use tensorlift_core::{DType, Kind, cast::cast_bits};

use crate::support::evaluate;

/// Every value of a narrow dtype. Of a wide one, those on and around each place where it may round.
fn samples(dtype: DType) -> Vec<[u64; 1]> {
    let width = 8 * dtype.size();
    if width <= 16 {
        return (0..1 << width).map(|bits| [bits]).collect();
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let mut centres: Vec<u64> = (0..2000).map(|_| rng.u64(..) >> rng.u32(..64)).collect();
    if dtype.kind() == Kind::Float {
        let fraction_bits = if dtype == DType::F32 { 23 } else { 52 };
        let scales = (-155..70).chain([126, 127, 128]).map(|exponent| 2f64.powi(exponent));
        for scale in scales.chain([0.0, f64::INFINITY, f64::NAN]) {
            let power = cast_bits(scale.to_bits(), DType::F64, dtype);
            for kept in [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 15, 16, 23] {
                let half = 1 << (fraction_bits - kept);
                let fractions =
                    [0, half, 3 * half, 0u64.wrapping_sub(half), 0u64.wrapping_sub(3 * half)];
                let signed = |bits: u64| bits ^ u64::from(rng.bool()) << (width - 1);
                centres.extend(fractions.map(|step| power.wrapping_add(step)).map(signed));
            }
        }
    } else {
        for top in 0..width {
            for low in 0..=top {
                let ties = [1, 3].map(|halves| (1u64 << top).wrapping_add(halves << low));
                centres.extend(ties.into_iter().flat_map(|tie| [tie, tie.wrapping_neg()]));
            }
        }
    }
    let around = |centre: u64| [-1, 0, 1].map(|step| centre.wrapping_add_signed(step));
    centres.into_iter().flat_map(around).map(|bits| [bits & u64::MAX >> (64 - width)]).collect()
}

fn is_nan(bits: u64, dtype: DType) -> bool {
    f64::from_bits(cast_bits(bits, dtype, DType::F64)).is_nan()
}

#[test]
fn every_pair_matches_the_host() {
    for from in DType::ALL {
        let samples = samples(from);
        for to in DType::ALL {
            let results = evaluate(from, &samples, |[x]| x.cast(to));
            for (&[bits], found) in samples.iter().zip(results) {
                let expected = cast_bits(bits, from, to);
                assert!(
                    found == expected || is_nan(found, to) && is_nan(expected, to),
                    "{from} {bits:#x} to {to}: {found:#x}, not {expected:#x}"
                );
            }
        }
    }
}

#[test]
fn bitcasts_keep_bits_and_normalise_bools() {
    let bytes = [[0], [1], [0x80], [0xff]];
    assert_eq!(evaluate(DType::F8E4M3, &bytes, |[x]| x.bitcast(DType::I8)), [0, 1, 0x80, 0xff]);
    assert_eq!(evaluate(DType::F8E5M2, &bytes, |[x]| x.bitcast(DType::Bool)), [0, 1, 1, 1]);
    assert_eq!(evaluate(DType::Bool, &bytes, |[x]| x.bitcast(DType::F8E4M3)), [0, 1, 1, 1]);
    let signalling_nan = 0x7f80_0001;
    let same = evaluate(DType::U32, &[[signalling_nan]], |[x]| x.bitcast(DType::F32));
    assert_eq!(same, [signalling_nan]);
}

#[test]
fn literals_take_the_dtype_of_their_place() {
    let chosen = |dtype| evaluate(dtype, &[[0]], |[x]| x.cast(DType::Bool).select(x, -2))[0];
    assert_eq!(chosen(DType::I8), 0xfe);
    assert_eq!(chosen(DType::F16), 0xc000);
    assert_eq!(chosen(DType::F64), (-2f64).to_bits());
    assert_eq!(evaluate(DType::F32, &[[0]], |[x]| x + 0.1), [u64::from(0.1f32.to_bits())]);
    assert_eq!(evaluate(DType::U64, &[[0]], |[x]| x + u64::MAX), [u64::MAX]);
}
