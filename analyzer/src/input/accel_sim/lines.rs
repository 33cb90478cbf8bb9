//! The lines of a text that are not blank, without the space around them.

use crate::input::json_stream::decode;
use std::io::{BufRead, BufReader, ErrorKind, Read};

const LONGEST_LINE: u64 = 1 << 20;

pub struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    line: String,
    is_put_back: bool,
    /// Of the latest, from 1.
    pub number: u64,
}

impl<'a> Lines<'a> {
    pub fn new(input: impl Read + 'a) -> Self {
        Self { input: BufReader::new(Box::new(decode(input))), line: String::new(), is_put_back: false, number: 0 }
    }

    /// An error is a sentence without its subject, the file.
    pub fn next(&mut self) -> Result<Option<&str>, String> {
        if !std::mem::take(&mut self.is_put_back) {
            self.line.clear();
        }
        while self.line.trim_ascii().is_empty() {
            self.line.clear();
            self.number += 1;
            match (&mut self.input).take(LONGEST_LINE).read_line(&mut self.line) {
                Ok(0) => return Ok(None),
                Ok(length) if (length as u64) < LONGEST_LINE => {}
                Ok(_) => return Err(format!("has over 1 MiB in line {}", self.number)),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return Err(format!("is cut off at line {}", self.number));
                }
                Err(error) => return Err(format!("cannot be read from line {} on: {error}", self.number)),
            }
        }
        Ok(Some(self.line.trim_ascii()))
    }

    /// Makes the latest line the next.
    pub fn put_back(&mut self) {
        self.is_put_back = true;
    }
}
