use tensorlift_core::{DType, Element};
use tensorlift_kernel::Value;

use crate::support::evaluate;

fn bits<T: Element>(x: T) -> u64 {
    bytemuck::bytes_of(&x).iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// Compares a kernel with Rust on every pair of `values`. Any NaN equals any other.
#[track_caller]
fn check<T: Element, R: Element + PartialOrd>(
    values: &[T],
    kernel: impl for<'k> FnOnce([Value<'k>; 2]) -> Value<'k>,
    rust: impl Fn(T, T) -> R,
) {
    let pairs: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| [a, b])).collect();
    let rows: Vec<_> = pairs.iter().map(|pair| pair.map(bits)).collect();
    let is_nan = |x: R| x.partial_cmp(&x).is_none();
    for (&[a, b], found) in pairs.iter().zip(evaluate(T::DTYPE, &rows, kernel)) {
        let found: R =
            bytemuck::checked::pod_read_unaligned(&found.to_le_bytes()[..size_of::<R>()]);
        let expected = rust(a, b);
        let same = bits(found) == bits(expected) || is_nan(found) && is_nan(expected);
        assert!(same, "{a:?} and {b:?} give {found:?}, not {expected:?}");
    }
}

fn check_comparisons<T: Element + PartialOrd>(values: &[T]) {
    check(values, |[a, b]| a.eq(b), |a, b| a == b);
    check(values, |[a, b]| a.ne(b), |a, b| a != b);
    check(values, |[a, b]| a.lt(b), |a, b| a < b);
    check(values, |[a, b]| a.le(b), |a, b| a <= b);
    check(values, |[a, b]| a.gt(b), |a, b| a > b);
    check(values, |[a, b]| a.ge(b).select(a, b), |a, b| if a >= b { a } else { b });
}

macro_rules! integers {
    ($($test:ident $int:ident $wide:ident;)*) => {$(
        #[test]
        fn $test() {
            let small = [0, 1, 2, 7, 31, 32, 33, 64, 100_003, -1, -7].map(|x: i64| x as $int);
            let v = &[&small[..], &[$int::MIN, $int::MAX, $int::MAX / 3]].concat();
            check(v, |[a, b]| a + b, $int::wrapping_add);
            check(v, |[a, b]| a - b, $int::wrapping_sub);
            check(v, |[a, b]| a * b, $int::wrapping_mul);
            check(v, |[a, b]| a / b, |a, b| if b == 0 { 0 } else { a.wrapping_div(b) });
            check(v, |[a, b]| a % b, |a, b| if b == 0 { 0 } else { a.wrapping_rem(b) });
            check(v, |[a, b]| a.mul_hi(b), |a, b| ((a as $wide * b as $wide) >> $int::BITS) as $int);
            check(v, |[a, b]| a.min(b), $int::min);
            check(v, |[a, b]| a.max(b), $int::max);
            check(v, |[a, b]| (a & b) ^ (!a | b), |a, b| (a & b) ^ (!a | b));
            check(v, |[a, b]| a << b, |a, b| a.wrapping_shl(b as u32));
            check(v, |[a, b]| a >> b, |a, b| a.wrapping_shr(b as u32));
            check(v, |[a, _]| -a, |a, _| a.wrapping_neg());
            check(v, |[a, _]| a.abs(), |a, _| (a as i128).unsigned_abs() as $int);
            check(v, |[a, _]| a.leading_zeros(), |a, _| a.leading_zeros() as $int);
            check_comparisons(v);

            let mut rng = fastrand::Rng::with_seed(4);
            let random: Vec<_> = (0..200).map(|_| rng.$int(..) >> rng.u32(..$int::BITS)).collect();
            for d in (1..50).chain(random).chain(v.iter().copied()).filter(|&d| d != 0) {
                let last = ($int::MAX / d).wrapping_mul(d);
                let v = &[0, d, d.wrapping_sub(1), last, last.wrapping_sub(1), $int::MIN, $int::MAX, rng.$int(..)];
                check(v, |[a, _]| a / d, |a, _| a.wrapping_div(d));
                check(v, |[a, _]| a % d, |a, _| a.wrapping_rem(d));
            }
        }
    )*};
}

integers! {
    i32_wraps_and_never_traps i32 i64;
    u32_wraps_and_never_traps u32 u64;
    i64_wraps_and_never_traps i64 i128;
    u64_wraps_and_never_traps u64 u128;
}

macro_rules! floats {
    ($($test:ident $float:ident;)*) => {$(
        #[test]
        fn $test() {
            let edges = [$float::MAX, $float::MIN_POSITIVE, $float::INFINITY, $float::NAN];
            let v = &[[0.0, 0.1, 1.0, 2.5], edges].as_flattened().iter().flat_map(|&x| [x, -x]).collect::<Vec<_>>();
            check(v, |[a, b]| a + b, |a, b| a + b);
            check(v, |[a, b]| a / b, |a, b| a / b);
            check(v, |[a, b]| a * b - 0.01, |a, b| a * b - 0.01);
            check(v, |[a, b]| a.fma(b, -0.01), |a, b| a.mul_add(b, -0.01));
            check(v, |[a, _]| -a.abs(), |a, _| -a.abs());
            check(v, |[a, _]| a.sqrt(), |a, _| a.sqrt());
            check(v, |[a, _]| a.floor(), |a, _| a.floor());
            let least = |a: $float, b: $float| match a.partial_cmp(&b) {
                None => $float::NAN,
                Some(order) if order.is_lt() || order.is_eq() && a.is_sign_negative() => a,
                Some(_) => b,
            };
            check(v, |[a, b]| a.min(b), least);
            check(v, |[a, b]| a.max(b), |a, b| -least(-a, -b));
            check_comparisons(v);
        }
    )*};
}

floats! {
    f32_rounds_each_step_once f32;
    f64_rounds_each_step_once f64;
}

#[test]
fn bools_have_logic() {
    let v = &[false, true];
    check(v, |[a, b]| a & !b, |a, b| a & !b);
    check(v, |[a, b]| a | b, |a, b| a | b);
    check(v, |[a, b]| a ^ b, |a, b| a ^ b);
    check(v, |[a, b]| a.eq(b), |a, b| a == b);
    check(v, |[a, b]| a.select(b, true), |a, b| !a | b);
}

#[test]
fn permute_bytes_reads_three_bits_of_each_digit() {
    let rows =
        [0x3210, 0x0123, 0x7531, 0xffff_c8c8].map(|digits| [0x8382_8180, 0x8786_8584, digits]);
    let picked = evaluate(DType::U32, &rows, |[low, high, digits]| low.permute_bytes(high, digits));
    assert_eq!(picked, [0x8382_8180, 0x8081_8283, 0x8785_8381, 0x8480_8480]);
}
