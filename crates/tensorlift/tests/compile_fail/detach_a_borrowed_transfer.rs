use tensorlift::{Buffer, Stream};

fn misuse(stream: &Stream, buffer: &Buffer<u8>, source: &[u8]) {
    stream.write(buffer, source).detach();
}

fn main() {}
