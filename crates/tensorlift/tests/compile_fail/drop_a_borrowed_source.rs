use tensorlift::Stream;

fn misuse(stream: &Stream, source: Vec<u8>) {
    let upload = stream.upload_slice(&source);
    drop(source);
    upload.wait().unwrap();
}

fn main() {}
