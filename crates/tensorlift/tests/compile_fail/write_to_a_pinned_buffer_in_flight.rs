use tensorlift::{Buffer, HostBuffer, Stream};

fn misuse(stream: &Stream, buffer: &Buffer<u8>, mut host: HostBuffer<u8>) {
    let upload = stream.write_owned(buffer, host);
    host[0] = 1;
    upload.detach();
}

fn main() {}
