//! Letters between the ranks of a communicator, each a temporary file that its reader removes.

use std::path::PathBuf;
use std::{env, fs, io};

pub struct Mailbox {
    /// The communicator's, in hexadecimal digits.
    pub name: String,
    pub rank: usize,
}

/// The other rank, and how many letters have gone that way before.
#[derive(Clone, Copy)]
pub struct Number {
    pub peer: usize,
    pub serial: u64,
}

impl Mailbox {
    fn prefix(&self, to: usize) -> String {
        format!("tenon-simulator-{}-{to}-", self.name)
    }

    fn path(&self, from: usize, to: usize, serial: u64) -> PathBuf {
        env::temp_dir().join(format!("{}{from}-{serial}", self.prefix(to)))
    }

    /// `subject` is one line, by which the reader sees whether it has made the matching call.
    pub fn send(&self, Number { peer, serial }: Number, subject: &str, contents: &[u8]) -> io::Result<()> {
        let path = self.path(self.rank, peer, serial);
        fs::write(path.with_extension("draft"), [subject.as_bytes(), b"\n", contents].concat())?;
        fs::rename(path.with_extension("draft"), path)
    }

    /// The subject and the contents, if the letter has come.
    pub fn take(&self, Number { peer, serial }: Number) -> Option<(String, Vec<u8>)> {
        let path = self.path(peer, self.rank, serial);
        let mut letter = fs::read(&path).ok()?;
        let _ = fs::remove_file(path);
        let contents = letter.split_off(letter.iter().position(|&byte| byte == b'\n')? + 1);
        Some((String::from_utf8_lossy(&letter).trim_end().into(), contents))
    }

    /// Removes the letters that nobody will read now.
    pub fn clear(&self, size: usize) {
        for entry in fs::read_dir(env::temp_dir()).into_iter().flatten().flatten() {
            if (0..size).any(|to| entry.file_name().to_string_lossy().starts_with(&self.prefix(to))) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
