use std::fs;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

/// Links are not followed: they lead to the providers' binaries.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let below = |entry: fs::DirEntry| match entry.file_type() {
        Ok(found) if found.is_dir() => files_below(&entry.path()),
        Ok(found) if found.is_file() => vec![entry.path()],
        _ => Vec::new(),
    };
    entries.flat_map(below).collect()
}

/// A saved plan is a zip file.
pub fn readable_text(path: &Path) -> String {
    let mut bytes = fs::read(path).unwrap_or_default();
    if bytes.starts_with(b"PK") {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes.clone())).unwrap();
        for index in 0..archive.len() {
            archive.by_index(index).unwrap().read_to_end(&mut bytes).unwrap();
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
