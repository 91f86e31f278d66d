//! Finds and reads the source files under a path.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use rayon::prelude::*;

use crate::{
    cuda::{self, Directives},
    ir::{Declared, File, Function, Language, Type, last_segment},
    rust,
    tokens::check_nesting,
};

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 100_000;

pub(crate) struct Project {
    pub files: Vec<File>,
    /// Why each file that was skipped was.
    pub skipped: Vec<String>,
    /// Each function's file and place in it.
    by_name: HashMap<String, Vec<(usize, usize)>>,
}

/// A function, and its file.
#[derive(Clone, Copy)]
pub(crate) struct Found<'a> {
    pub file: &'a File,
    pub function: &'a Function,
}

struct Source {
    path: PathBuf,
    text: String,
    directives: Directives,
    includes: Vec<usize>,
}

fn language(path: &Path) -> Language {
    if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("rs")) {
        Language::Rust
    } else {
        Language::Cuda
    }
}

impl File {
    /// `directives` are those of the files that it sees, its own last. An error has its offset.
    pub fn parse(&mut self, directives: &[&Directives]) -> Result<(), (usize, String)> {
        match self.language {
            Language::Rust => check_nesting(&self.text).and_then(|()| rust::parse(self)),
            Language::Cuda => cuda::parse(self, directives),
        }
    }
}

impl Project {
    /// Reads nothing outside `within`, and does not look into the folder `copies`.
    pub fn read(path: &Path, within: Option<&Path>, copies: Option<&Path>) -> Result<Self, String> {
        let mut reader =
            Reader { within, sources: Vec::new(), known: HashMap::new(), skipped: Vec::new() };
        let mut headers: HashMap<_, Vec<PathBuf>> = HashMap::new();
        let is_own = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let holds_copies = || {
                entry.file_type().is_dir()
                    && copies.is_some()
                    && entry.path().canonicalize().ok().as_deref() == copies
            };
            entry.depth() == 0 || name != "target" && !name.starts_with('.') && !holds_copies()
        };
        for entry in
            walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_own)
        {
            let entry = match entry {
                Err(cause) if cause.depth() == 0 => {
                    return Err(format!("cannot read the source: {cause}"));
                }
                Err(cause) => {
                    reader.skipped.push(cause.to_string());
                    continue;
                }
                Ok(entry) if !entry.path().is_file() => continue,
                Ok(entry) => entry,
            };
            let ending = entry.path().extension().unwrap_or_default().to_ascii_lowercase();
            if entry.depth() == 0 || ["cu", "cuh", "rs"].iter().any(|it| ending == *it) {
                reader.add(entry.path());
            }
            headers.entry(entry.file_name().to_owned()).or_default().push(entry.into_path());
            if reader.sources.len() > MAX_FILES {
                return Err(format!(
                    "{} holds over {MAX_FILES} source files: name a part of it",
                    path.display()
                ));
            }
        }
        let mut next = 0;
        while let Some(source) = reader.sources.get(next) {
            let find = |name: &String| {
                let beside = source.path.with_file_name(name);
                let elsewhere =
                    headers.get(Path::new(name).file_name()?).filter(|all| all.len() == 1);
                Some(beside).filter(|it| it.is_file()).or(elsewhere.map(|all| all[0].clone()))
            };
            let paths: Vec<PathBuf> = source.directives.includes.iter().filter_map(find).collect();
            reader.sources[next].includes = paths.iter().filter_map(|it| reader.add(it)).collect();
            next += 1;
        }
        Ok(Self::parse(&reader.sources, reader.skipped))
    }

    fn parse(sources: &[Source], mut skipped: Vec<String>) -> Self {
        let parsed = sources.par_iter().enumerate().map(|(index, source)| {
            let mut file =
                File::new(source.path.clone(), language(&source.path), source.text.clone());
            include_order(sources, index, &mut Vec::new(), &mut file.visible);
            let directives: Vec<_> =
                file.visible.iter().map(|&it| &sources[it].directives).collect();
            let outcome = match file.language {
                Language::Rust
                    if !source.text.contains("kernel") && !source.text.contains("launch") =>
                {
                    Ok(())
                }
                _ => file.parse(&directives),
            };
            let (at, why) = match (outcome, file.contents.error) {
                (Err((at, why)), _) => (at, format!("{why}, so that file is skipped")),
                (_, Some(at)) => (at, "does not parse, so the function there is skipped".into()),
                _ => return (file, None),
            };
            let note = format!("{}:{} {why}", file.path.display(), file.line(at));
            (file, Some(note))
        });
        let (files, notes): (Vec<File>, Vec<_>) = parsed.unzip();
        skipped.extend(notes.into_iter().flatten());
        let mut project = Self { files: Vec::new(), skipped, by_name: HashMap::new() };
        files.into_iter().for_each(|file| project.add(file));
        project
    }

    pub fn add(&mut self, file: File) {
        for (place, function) in file.contents.functions.iter().enumerate() {
            self.by_name.entry(function.name.clone()).or_default().push((self.files.len(), place));
        }
        self.files.push(file);
    }

    pub fn functions(&self) -> impl Iterator<Item = Found<'_>> {
        self.files.iter().flat_map(|file| {
            file.contents.functions.iter().map(move |function| Found { file, function })
        })
    }

    pub fn visible<'a>(&'a self, from: &'a File) -> impl DoubleEndedIterator<Item = &'a File> {
        from.visible.iter().map(|&index| &self.files[index])
    }

    pub fn sees(&self, from: &File, other: &File) -> bool {
        self.visible(from).any(|file| std::ptr::eq(file, other))
    }

    /// The functions that `path` may name in `from`: those that it sees, or else any.
    pub fn find(&self, path: &str, from: &File, is_kernel: bool) -> Vec<Found<'_>> {
        let all =
            self.by_name.get(last_segment(path)).into_iter().flatten().map(|&(file, place)| {
                Found {
                    file: &self.files[file],
                    function: &self.files[file].contents.functions[place],
                }
            });
        let qualifier = path.rsplit("::").nth(1).filter(|_| from.language == Language::Cuda);
        let fits = |it: &Found| {
            it.file.language == from.language
                && it.function.is_kernel == is_kernel
                && qualifier
                    .is_none_or(|name| it.function.namespace.last().is_some_and(|own| own == name))
        };
        let (near, far): (Vec<_>, Vec<_>) =
            all.filter(fits).partition(|it| self.sees(from, it.file));
        if near.is_empty() && (is_kernel || from.language == Language::Rust) { far } else { near }
    }

    /// The globals called `name` that `from` sees.
    pub fn globals<'a>(&'a self, name: &str, from: &'a File) -> Vec<(&'a File, &'a Declared)> {
        let name = last_segment(name);
        let all = self
            .visible(from)
            .flat_map(|file| file.contents.globals.iter().map(move |it| (file, it)));
        // A header's macro may have another meaning here.
        let is_certain = from
            .macros
            .binary_search_by(|it| (*it.0).cmp(name))
            .map_or(true, |at| from.macros[at].2);
        all.filter(|(_, it)| is_certain && it.name == name).collect()
    }

    /// `ty` with no `typedef` in it.
    pub fn resolved(&self, ty: &Type, from: &File) -> Type {
        let mut ty = ty.clone();
        for _ in 0..8 {
            let Some(alias) = self.visible(from).find_map(|it| it.contents.aliases.get(&ty.name))
            else {
                break;
            };
            ty = Type {
                name: alias.name.clone(),
                pointers: ty.pointers + alias.pointers,
                is_const: if alias.pointers > 0 {
                    alias.is_const
                } else {
                    ty.is_const || alias.is_const
                },
                is_reference: ty.is_reference || alias.is_reference,
                ..ty
            };
        }
        ty
    }
}

struct Reader<'a> {
    within: Option<&'a Path>,
    sources: Vec<Source>,
    /// By its real path, each file that has been tried.
    known: HashMap<PathBuf, Option<usize>>,
    skipped: Vec<String>,
}

impl Reader<'_> {
    fn add(&mut self, path: &Path) -> Option<usize> {
        let real = path.canonicalize().ok()?;
        if let Some(&known) = self.known.get(&real) {
            return known;
        }
        let text = match self.within {
            Some(folder) if !real.starts_with(folder) => {
                Err(format!("is outside {}", folder.display()))
            }
            _ => read_text(path),
        };
        let text = text.map_err(|why| {
            self.skipped.push(format!("{} {why}, so it is skipped", path.display()))
        });
        let index = text.ok().map(|text| {
            let is_c = language(path) == Language::Cuda;
            let directives = if is_c { Directives::of(&text) } else { Directives::default() };
            self.sources.push(Source {
                path: path.to_owned(),
                text,
                directives,
                includes: Vec::new(),
            });
            self.sources.len() - 1
        });
        *self.known.entry(real).or_insert(index)
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    if fs::metadata(path).is_ok_and(|about| about.len() > MAX_FILE_BYTES) {
        return Err("is over 4 MiB".into());
    }
    let bytes = fs::read(path).map_err(|cause| format!("cannot be read ({cause})"))?;
    // A compiler ends a comment at a lone CR, and the parsers do not.
    if bytes.windows(2).any(|pair| pair[0] == b'\r' && ![b'\n', b'\r', 0].contains(&pair[1])) {
        return Err("ends a line with CR alone (save it with LF or CRLF)".into());
    }
    String::from_utf8(bytes).map_err(|cause| {
        let before = &cause.as_bytes()[..cause.utf8_error().valid_up_to()];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        format!("is not UTF-8 at line {line} (save it as UTF-8)")
    })
}

fn include_order(sources: &[Source], index: usize, seen: &mut Vec<usize>, order: &mut Vec<usize>) {
    if !seen.contains(&index) {
        seen.push(index);
        sources[index].includes.iter().for_each(|&it| include_order(sources, it, seen, order));
        order.push(index);
    }
}
