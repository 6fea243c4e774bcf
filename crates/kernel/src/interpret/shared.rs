//! Shared memory that remembers who used each byte.
//!
//! Threads run in lockstep here, so a missing barrier would go unnoticed without this record.

use super::machine::Thread;

const NOBODY: Thread = Thread::MAX;
const SEVERAL: Thread = Thread::MAX - 1;

#[derive(Clone, Copy)]
struct Byte {
    value: Option<u8>,
    /// Who wrote and who read it since the last barrier.
    writer: Thread,
    reader: Thread,
}

const UNWRITTEN: Byte = Byte { value: None, writer: NOBODY, reader: NOBODY };

pub struct SharedArray(Vec<Byte>);

impl SharedArray {
    pub fn new(len: usize) -> Self {
        Self(vec![UNWRITTEN; len])
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn start_block(&mut self) {
        self.0.fill(UNWRITTEN);
    }

    pub fn pass_barrier(&mut self) {
        for byte in &mut self.0 {
            (byte.writer, byte.reader) = (NOBODY, NOBODY);
        }
    }

    pub fn read(&mut self, thread: Thread, offset: usize, out: &mut [u8]) -> Result<(), String> {
        for (offset, out) in (offset..).zip(out) {
            let byte = &mut self.0[offset];
            *out = byte.value.ok_or_else(|| format!("byte {offset} is unwritten"))?;
            // Each of several writers wrote this same value, and one of them may be this thread.
            if is_another(byte.writer, thread) && byte.writer != SEVERAL {
                return Err(race(offset, "wrote"));
            }
            byte.reader = joined(byte.reader, thread);
        }
        Ok(())
    }

    pub fn write(&mut self, thread: Thread, offset: usize, values: &[u8]) -> Result<(), String> {
        for (offset, &value) in (offset..).zip(values) {
            let byte = &mut self.0[offset];
            if byte.value != Some(value) {
                if is_another(byte.writer, thread) {
                    return Err(race(offset, "wrote"));
                }
                if is_another(byte.reader, thread) {
                    return Err(race(offset, "read"));
                }
            }
            byte.value = Some(value);
            byte.writer = joined(byte.writer, thread);
        }
        Ok(())
    }
}

fn is_another(user: Thread, thread: Thread) -> bool {
    user != NOBODY && user != thread
}

fn joined(user: Thread, thread: Thread) -> Thread {
    if is_another(user, thread) { SEVERAL } else { thread }
}

#[cold]
fn race(offset: usize, verb: &str) -> String {
    format!("a race: another thread {verb} byte {offset}, with no barrier since")
}
