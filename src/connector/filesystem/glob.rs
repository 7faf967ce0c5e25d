//! Paths with wildcards, such as `logs/2026-*/**/*.json`.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};

use super::store::folders_of;
use crate::error::{Result, error};

/// The part of a path from its first wildcard on.
pub struct Glob {
    whole: GlobMatcher,
    /// One for each level of folders, as long as a part of the pattern stands for exactly one.
    levels: Vec<GlobMatcher>,
}

impl Glob {
    /// The folder above the first wildcard, and the rest. A path that exists as it is written has no wildcards.
    pub fn split(path: &str) -> Result<(&str, Option<Self>)> {
        let Some(wildcard) = path.find(['*', '?', '[', '{']).filter(|_| !Path::new(path).exists()) else {
            return Ok((path, None));
        };
        let (folder, pattern) = path.split_at(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let compile =
            |pattern| GlobBuilder::new(pattern).literal_separator(true).build().map(|glob| glob.compile_matcher());
        let whole =
            compile(pattern.trim_end_matches('/')).map_err(|cause| error!(Invalid, "option 'path': {cause}"))?;
        let levels =
            pattern.split('/').take_while(|part| !matches!(*part, "**" | "")).map_while(|part| compile(part).ok());
        Ok((if folder.is_empty() { "." } else { folder }, Some(Self { whole, levels: levels.collect() })))
    }

    pub fn pattern(&self) -> &str {
        self.whole.glob().glob()
    }

    /// Whether a folder may hold a match, or a file is one. A folder that matches stands for all that is in it.
    pub fn admits(&self, name: &str, is_folder: bool) -> bool {
        if is_folder {
            return name.split('/').zip(&self.levels).all(|(part, level)| level.is_match(part));
        }
        folders_of(name)
            .filter_map(|folder| folder.strip_suffix('/'))
            .chain([name])
            .any(|name| self.whole.is_match(name))
    }
}
