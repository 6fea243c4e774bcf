//! Lets a lowering pass use the builder on a finished kernel.

use std::cell::RefCell;

use tensorlift_core::DType;

use super::{Builder, State, Value};
use crate::ir::{Function, Op, Statement};

/// Writes the conversion of a value to a dtype.
type Expand<'a> = &'a dyn Fn(Value<'_>, DType) -> Value<'_>;

impl Function {
    /// A copy in which each cast is replaced by what `expand` writes.
    pub fn expand_casts(&self, expand: Expand<'_>) -> Self {
        let mut function = self.clone();
        let body = std::mem::take(&mut function.body);
        let (visible, constants) = (vec![true; self.dtypes.len()], vec![None; self.dtypes.len()]);
        let state = RefCell::new(State { function, visible, constants, misuse: None });
        let builder = Builder { state };
        builder.replay(body, expand);
        builder.finish("a cast").expect("the expansions of casts are well typed")
    }
}

impl Builder {
    fn replay(&self, statements: Vec<Statement>, expand: Expand<'_>) {
        let dtype = |id: usize| self.state.borrow().function.dtypes[id];
        let nested = |statements| self.scope(|| self.replay(statements, expand));
        for statement in statements {
            self.push(match statement {
                Statement::Let(id, Op::Cast(source)) => {
                    let source = Value { builder: self, id: source, dtype: dtype(source) };
                    Statement::Let(id, self.take_op(expand(source, dtype(id))))
                }
                Statement::If { condition, then, otherwise } => {
                    Statement::If { condition, then: nested(then), otherwise: nested(otherwise) }
                }
                Statement::Loop { counter, start, end, step, body } => {
                    Statement::Loop { counter, start, end, step, body: nested(body) }
                }
                other => other,
            });
        }
    }

    /// Takes back the operation that has just defined `value`, to give its result another id.
    fn take_op(&self, value: Value<'_>) -> Op {
        match self.state.borrow_mut().function.body.pop() {
            Some(Statement::Let(id, op)) if id == value.id => op,
            _ => unreachable!("an expansion ends by defining its result"),
        }
    }
}
