//! Random programs, shapes and views.

use fastrand::Rng;
use tensorlift_core::{
    DType,
    program::{Binary, Compare, Node, Program, Unary},
    walk::Operand,
};

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Folds inputs and scalars of any dtypes into one value, by arithmetic in i32.
pub fn program(rng: &mut Rng, inputs: &[DType], output: DType) -> Program {
    use {Binary::*, Compare::*};
    let mut leaves: Vec<_> =
        inputs.iter().enumerate().map(|(index, &dtype)| (Node::Input(index), dtype)).collect();
    leaves.extend((0..rng.usize(1..3)).map(|index| (Node::Scalar(index), pick(rng, &DType::ALL))));
    rng.shuffle(&mut leaves);
    let mut program = Program::default();
    let mut result = None;
    for (leaf, dtype) in leaves {
        let leaf = program.push(leaf, dtype);
        let b = program.push(Node::Cast(leaf), DType::I32);
        result = Some(result.map_or(b, |a| {
            let node = match rng.usize(..4) {
                0 => Node::Unary(pick(rng, &[Unary::Neg, Unary::Abs]), b),
                1 => {
                    let test = Node::Compare(pick(rng, &[Eq, Ne, Lt, Le]), a, b);
                    Node::Select(program.push(test, DType::Bool), a, b)
                }
                _ => Node::Binary(pick(rng, &[Sub, Mul, Div, Min, Max]), a, b),
            };
            // The sum keeps every earlier leaf visible in the result.
            let term = program.push(node, DType::I32);
            program.push(Node::Binary(Add, a, term), DType::I32)
        }));
    }
    program.push(Node::Cast(result.unwrap()), output);
    program
}

/// A shape of about `elements` elements, whose extents are often all round, or all arbitrary.
pub fn shape(rng: &mut Rng, rank: usize, elements: usize) -> Vec<usize> {
    let mut shape = vec![1; rank];
    let round = rng.usize(..3) == 0;
    while shape.iter().product::<usize>() < elements {
        let extent = &mut shape[rng.usize(..rank).min(rng.usize(..rank))];
        *extent += if round { *extent } else { rng.usize(1..=extent.div_ceil(2)) };
    }
    rng.shuffle(&mut shape);
    shape
}

/// The axes in a random order.
pub fn order(rng: &mut Rng, rank: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..rank).collect();
    rng.shuffle(&mut order);
    order
}

/// A dense view whose axes lie in `order`, outermost first.
pub fn dense(shape: &[usize], order: &[usize]) -> Operand {
    let mut operand = Operand { offset: 0, strides: shape.iter().map(|_| 0).collect() };
    order.iter().rev().fold(1, |stride, &axis| {
        operand.strides[axis] = stride as isize;
        stride * shape[axis]
    });
    operand
}

/// A view whose axes lie in `order`, of which some may be padded, stepped, flipped or broadcast.
pub fn view(rng: &mut Rng, shape: &[usize], order: &[usize], may_broadcast: bool) -> Operand {
    let mut operand = dense(shape, order);
    operand.offset = pick(rng, &[0, 0, 0, 1, 2, 7, 13]);
    if rng.usize(..3) == 0 {
        return operand;
    }
    let mut stride = 1;
    for &axis in order.iter().rev() {
        let twist = rng.usize(..12);
        if twist < 3 && may_broadcast {
            operand.strides[axis] = 0;
            continue;
        }
        stride += if twist == 3 { pick(rng, &[1, 2, 16]) } else { 0 };
        operand.strides[axis] = if twist == 4 { -(stride as isize) } else { stride as isize };
        operand.offset += if twist == 4 { stride * (shape[axis] - 1) } else { 0 };
        stride *= shape[axis];
    }
    operand
}
