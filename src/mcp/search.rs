//! Finds tools by words, by a pattern, or by a name that is nearly right.

use regex::RegexBuilder;

use super::catalog::RemoteTool;
use crate::Error;

const MAX_QUERY_BYTES: usize = 256;
const MAX_PATTERN_BYTES: usize = 1 << 20;
const NEAREST: usize = 5;

/// The matches, the best first.
pub(super) fn search<'t>(
    mut tools: Vec<&'t RemoteTool>,
    query: &str,
    is_regex: bool,
) -> Result<Vec<&'t RemoteTool>, Error> {
    if query.len() > MAX_QUERY_BYTES {
        return Err(Error::config(format!("a search has at most {MAX_QUERY_BYTES} bytes")));
    }
    if !is_regex {
        return Ok(ranked(tools, &query.to_lowercase()));
    }
    let pattern =
        RegexBuilder::new(query).case_insensitive(true).size_limit(MAX_PATTERN_BYTES).build();
    let pattern =
        pattern.map_err(|cause| Error::config("the pattern is invalid").with_cause(cause))?;
    let is_named =
        |tool: &RemoteTool| pattern.is_match(&tool.name) || pattern.is_match(&tool.listed.name);
    tools.retain(|tool| is_named(tool) || pattern.is_match(&tool.listed.description));
    tools.sort_by_cached_key(|tool| !is_named(tool));
    Ok(tools)
}

/// A word counts for more the fewer tools have it, and most as a whole word of the name.
fn ranked<'t>(tools: Vec<&'t RemoteTool>, query: &str) -> Vec<&'t RemoteTool> {
    let mut scores = vec![0.0; tools.len()];
    for word in words(query) {
        let stem = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
        let hits = tools.iter().map(|tool| match &tool.folded {
            (name, _) if name.contains(stem) && words(name).any(|it| it == word || it == stem) => {
                4.0
            }
            (name, _) if stem.len() > 2 && name.contains(stem) => 2.0,
            (_, about)
                if about.contains(stem)
                    && (stem.len() > 2 || words(about).any(|it| it == stem)) =>
            {
                1.0
            }
            _ => 0.0,
        });
        let hits: Vec<f64> = hits.collect();
        let having = hits.iter().filter(|hit| **hit > 0.0).count().max(1);
        let rarity = (tools.len() as f64 / having as f64).ln_1p();
        scores.iter_mut().zip(hits).for_each(|(score, hit)| *score += hit * rarity);
    }
    let everything = words(query).next().is_none();
    let mut found: Vec<_> =
        scores.into_iter().zip(tools).filter(|(score, _)| everything || *score > 0.0).collect();
    found.sort_by(|a, b| {
        b.0.total_cmp(&a.0).then(a.1.listed.name.len().cmp(&b.1.listed.name.len()))
    });
    found.into_iter().map(|(_, tool)| tool).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Says that there is no such tool, and which are nearest.
pub(super) fn unknown<'t>(name: &str, tools: impl IntoIterator<Item = &'t RemoteTool>) -> String {
    let name = format!("{name:.100}");
    let likeness = |it: &str| strsim::sorensen_dice(&name.to_lowercase(), it);
    let mut near: Vec<_> =
        tools.into_iter().map(|it| (likeness(&it.folded.0), &*it.name)).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    match near.iter().take(NEAREST).map(|(_, name)| *name).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => format!("There is no tool called `{name}`."),
        names => format!("There is no tool called `{name}`. The nearest are: {names}."),
    }
}
