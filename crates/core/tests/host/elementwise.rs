use fastrand::Rng;
use tensorlift_core::{
    DType::{self, *},
    Kind,
    host::elementwise,
    program::{Binary, Compare, Node, Program, Unary},
    walk::{Operand, Walk},
};

use crate::{
    naive,
    views::{View, random_dtype, random_shape},
};

/// Runs a program whose output is the first view. If `in_place`, that is its first input too.
fn run(program: &Program, views: &mut [View], scalars: &[u64], in_place: bool) {
    let (mut bases, mut operands): (Vec<_>, Vec<_>) = views.iter_mut().map(View::operand).unzip();
    if in_place {
        bases.insert(0, bases[0]);
        operands.insert(0, operands[0].clone());
    }
    let walk = Walk::new(&views[0].shape, &operands);
    // SAFETY: each view has memory of its own, and the output is not broadcast.
    unsafe { elementwise(program, &walk, &bases, scalars, 3) };
}

fn check(program: &Program, mut views: Vec<View>, scalars: &[u64], in_place: bool) {
    let described: Vec<String> = views.iter().map(View::describe).collect();
    let case = format!("{program:?} on {described:?}, in place: {in_place}");
    let before = views.clone();
    run(program, &mut views, scalars, in_place);
    let inputs = &before[usize::from(!in_place)..];
    let value = |at| (at, naive::evaluate(program, |input| inputs[input].get(at), scalars));
    let exact = program.nodes.len() == 1;
    views[0].assert_written(before[0].clone(), (0..views[0].len()).map(value), exact, &case);
}

fn check_permutation(rng: &mut Rng, from: DType, to: DType, shape: &[usize], order: &[usize]) {
    let plain: Vec<usize> = (0..shape.len()).collect();
    let views = vec![View::dense(rng, to, shape, order), View::dense(rng, from, shape, &plain)];
    check(&Program::cast(from, to), views, &[], false);
}

fn random_view(rng: &mut Rng, dtype: DType, shape: &[usize], broadcast: bool) -> View {
    View::random(rng, dtype, shape, dtype.size(), broadcast)
}

#[test]
fn random_views_are_copied_cast_and_filled() {
    for seed in 0..1200 {
        let rng = &mut Rng::with_seed(seed);
        let shape = random_shape(rng, if seed % 40 == 0 { 400_000 } else { 12_000 });
        let to = random_dtype(rng);
        let from = if rng.bool() { to } else { random_dtype(rng) };
        let output = random_view(rng, to, &shape, false);
        match rng.usize(..10) {
            0 => check(&Program::fill(to), vec![output], &[rng.u64(..)], false),
            1 => check(&Program::cast(to, to), vec![output], &[], true),
            _ => {
                let views = vec![output, random_view(rng, from, &shape, true)];
                check(&Program::cast(from, to), views, &[], false);
            }
        }
    }
}

#[test]
fn every_narrow_matrix_and_short_cell_is_transposed() {
    let rng = &mut Rng::with_seed(1);
    for dtype in [U8, U16, U32, U64] {
        for narrow in (2..=18).chain([33, 65, 128]) {
            check_permutation(rng, dtype, dtype, &[2, narrow, 301], &[0, 2, 1]);
            check_permutation(rng, dtype, dtype, &[2, 301, narrow], &[0, 2, 1]);
            check_permutation(rng, dtype, dtype, &[19, 21, narrow], &[1, 0, 2]);
        }
    }
}

#[test]
fn permutations_of_many_tiles_are_exact() {
    let rng = &mut Rng::with_seed(2);
    check_permutation(rng, U8, U8, &[3500, 701], &[1, 0]);
    check_permutation(rng, F32, BF16, &[1601, 457], &[1, 0]);
    check_permutation(rng, U8, F32, &[2, 30_011, 3], &[0, 2, 1]);
    check_permutation(rng, U16, U16, &[2, 3, 70_001], &[0, 2, 1]);
    check_permutation(rng, U32, U32, &[11, 13, 7, 17, 19], &[4, 3, 2, 1, 0]);
    // This is large enough for streaming stores.
    check_permutation(rng, U64, U64, &[1451, 1449], &[1, 0]);
}

/// A program of every operation whose result is exact, on these inputs and two scalars.
fn random_program(rng: &mut Rng, inputs: &[DType], output: DType) -> Program {
    let mut program = Program::default();
    for (index, &dtype) in inputs.iter().enumerate() {
        program.push(Node::Input(index), dtype);
    }
    for index in 0..2 {
        program.push(Node::Scalar(index), random_dtype(rng));
    }
    let mut last = 0;
    for _ in 0..rng.usize(1..=4) {
        let dtype = [F32, F64, I32, I64, U32, U64][rng.usize(..6)];
        let other = rng.usize(..program.nodes.len());
        let [a, b] = [last, other].map(|id| program.push(Node::Cast(id), dtype));
        last = match rng.usize(..4) {
            0 => {
                let choices = if dtype.kind() == Kind::Float { 3 } else { 2 };
                let op = [Unary::Neg, Unary::Abs, Unary::Sqrt][rng.usize(..choices)];
                program.push(Node::Unary(op, a), dtype)
            }
            1 => {
                let op = [Compare::Eq, Compare::Ne, Compare::Lt, Compare::Le][rng.usize(..4)];
                let test = program.push(Node::Compare(op, a, b), Bool);
                let chosen = random_dtype(rng);
                let [a, b] = [b, 0].map(|id| program.push(Node::Cast(id), chosen));
                program.push(Node::Select(test, a, b), chosen)
            }
            _ => {
                use Binary::*;
                program
                    .push(Node::Binary([Add, Sub, Mul, Div, Min, Max][rng.usize(..6)], a, b), dtype)
            }
        };
    }
    program.push(Node::Cast(last), output);
    program
}

#[test]
fn random_programs_run_on_random_views() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let shape = random_shape(rng, if seed % 100 == 0 { 100_000 } else { 3000 });
        let inputs: Vec<DType> = (0..rng.usize(1..=4)).map(|_| random_dtype(rng)).collect();
        let in_place = rng.usize(..4) == 0;
        let output = if in_place { inputs[0] } else { random_dtype(rng) };
        let mut views = vec![random_view(rng, output, &shape, false)];
        let others = &inputs[usize::from(in_place)..];
        views.extend(others.iter().map(|&dtype| random_view(rng, dtype, &shape, true)));
        let scalars = [rng.u64(..), rng.u64(..3)];
        check(&random_program(rng, &inputs, output), views, &scalars, in_place);
    }
}

#[test]
fn arithmetic_holds_at_zeros_limits_and_nan() {
    use Binary::*;
    let rng = &mut Rng::with_seed(3);
    for dtype in [F32, F64, I32, I64, U32, U64] {
        let sign = 1 << (8 * dtype.size() - 1);
        let edges = [0, 1, sign, sign - 1, u64::MAX, sign / 2];
        let mut views = vec![View::dense(rng, dtype, &[36], &[0]); 3];
        for at in 0..36 {
            views[1].set(at, edges[at / 6]);
            views[2].set(at, edges[at % 6]);
        }
        for op in [Add, Sub, Mul, Div, Min, Max] {
            let mut program = Program::default();
            let [a, b] = [0, 1].map(|index| program.push(Node::Input(index), dtype));
            program.push(Node::Binary(op, a, b), dtype);
            check(&program, views.clone(), &[], false);
        }
    }
}

#[test]
fn transcendentals_are_within_one_ulp() {
    let rng = &mut Rng::with_seed(4);
    for dtype in [F32, F64] {
        for op in [Unary::Exp, Unary::Log, Unary::Tanh] {
            let mut program = Program::cast(dtype, dtype);
            program.push(Node::Unary(op, 0), dtype);
            let mut views = vec![View::dense(rng, dtype, &[5000], &[0]); 2];
            run(&program, &mut views, &[], false);
            for at in 0..5000 {
                let (actual, x) = (views[0].get(at), views[1].get(at));
                let expected = naive::evaluate(&program, |_| x, &[]);
                let nans = [actual, expected].map(|bits| naive::to_f64(bits, dtype).is_nan());
                assert!(actual.abs_diff(expected) <= 1 || nans == [true; 2], "{op:?} of {x:#x}");
            }
        }
    }
}

#[test]
fn strides_reach_past_32_bits() {
    // Pages that are never touched cost no memory.
    let mut source = vec![0u8; (1 << 32) + 1];
    (source[0], source[1 << 31], source[1 << 32]) = (1, 2, 3);
    let mut output = [0u8; 3];
    let operands = [1, 1 << 31].map(|stride| Operand { offset: 0, strides: [stride][..].into() });
    let bases = [output.as_mut_ptr(), source.as_mut_ptr()];
    // SAFETY: both views lie within their own memory.
    unsafe { elementwise(&Program::cast(U8, U8), &Walk::new(&[3], &operands), &bases, &[], 1) };
    assert_eq!(output, [1, 2, 3]);
}
