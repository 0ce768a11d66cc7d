//! One model of the generated catalog. It is static data, so start-up parses nothing.

use super::{Facts, PriceTier, Prices};
use crate::provider::Thinking;

pub(super) const IMAGES: bool = true;
pub(super) const TEXT: bool = false;

pub(in crate::provider) struct Row {
    pub name: &'static str,
    context_window: u32,
    max_output: u32,
    /// One bit for each of [`Thinking::LEVELS`], the first on the left.
    levels: u8,
    images: bool,
    /// The usual prices, and then those of longer prompts. Empty if they are not known.
    pub prices: &'static [PriceTier],
}

pub(super) const fn row(
    name: &'static str,
    context_window: u32,
    max_output: u32,
    levels: u8,
    images: bool,
    prices: &'static [PriceTier],
) -> Row {
    Row { name, context_window, max_output, levels, images, prices }
}

pub(super) const fn tier(
    above: u64,
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: f64,
) -> PriceTier {
    PriceTier { above, prices: Prices { input, output, cache_read, cache_write } }
}

impl Row {
    /// What the model can do, without what it costs.
    pub fn abilities(&self) -> Facts {
        let levels = Thinking::LEVELS.into_iter().zip((0..Thinking::LEVELS.len()).rev());
        let levels = levels.filter(|(_, bit)| self.levels & (1 << bit) != 0);
        Facts {
            context_window: Some(self.context_window.into()),
            max_output: Some(self.max_output),
            thinking_levels: levels.map(|(level, _)| level).collect(),
            images: self.images,
            ..Facts::default()
        }
    }
}
