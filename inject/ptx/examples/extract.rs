//! Prints the PTX that cuvet would take from a file: `cargo run -p cuvet-ptx --example extract FILE SM`.

use std::error::Error;
use std::process::ExitCode;

use cuvet_ptx::image;

fn extract() -> Result<String, Box<dyn Error>> {
    let [_, path, sm] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("usage: extract FILE SM".into()) };
    let mut bytes = std::fs::read(path)?;
    let ptx = image::usable_ptx(&bytes, sm.parse()?)?.into_owned();
    let size = bytes.len();
    bytes.push(0);
    // SAFETY: `usable_ptx` found the image's headers inside these bytes, and text now ends in NUL.
    if unsafe { image::at(bytes.as_ptr()) }.map(<[u8]>::len) != Some(size) {
        return Err("its headers do not give the size of the file".into());
    }
    Ok(ptx)
}

fn main() -> ExitCode {
    match extract() {
        Ok(ptx) => print!("{ptx}"),
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
