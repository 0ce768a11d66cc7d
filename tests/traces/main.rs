//! Plays scenarios recorded from the real Pi, and compares everything that it did.
//!
//! `README.md` has the format. `PI_TRACES` names another folder of recordings.

mod actors;
mod play;
mod scenario;

use std::path::{Path, PathBuf};

use serde_json::Value;

#[test]
fn every_recording_plays_as_it_did_in_pi() {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/traces/recordings");
    let folder = std::env::var_os("PI_TRACES").map_or_else(own, PathBuf::from);
    let entries = std::fs::read_dir(&folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    assert!(!files.is_empty(), "no recordings in {folder:?}");

    let failed: Vec<_> = files.iter().filter(|file| !passes(file)).collect();
    println!("{} of {} recordings match", files.len() - failed.len(), files.len());
    assert!(failed.is_empty(), "these differ: {failed:#?}");
}

fn passes(file: &Path) -> bool {
    let differences = std::panic::catch_unwind(|| {
        let scenario: scenario::Scenario =
            serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let expected = scenario.expected.clone();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let actual = runtime
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
            .block_on(play::play(scenario));
        differences(&expected, actual)
    });
    let differences = differences.unwrap_or_else(|_| vec!["it could not be played".into()]);
    for difference in &differences {
        println!("{}: {difference}", file.display());
    }
    differences.is_empty()
}

fn differences(expected: &Value, mut actual: Value) -> Vec<String> {
    let messages = actual["transcript"].as_array_mut().unwrap().iter_mut();
    for (ours, theirs) in messages.zip(expected["transcript"].as_array().unwrap()) {
        hide_wording(ours, theirs);
    }
    let mut keys: Vec<_> =
        [expected, &actual].iter().flat_map(|it| it.as_object().unwrap().keys()).collect();
    keys.sort();
    keys.dedup();
    keys.retain(|&key| expected[key] != actual[key]);
    keys.iter()
        .map(|&key| format!("{key}\n  Pi:   {}\n  ours: {}", expected[key], actual[key]))
        .collect()
}

/// A recorded result without content was Pi's own error wording, which is not compared.
fn hide_wording(ours: &mut Value, theirs: &Value) {
    if let Some(ours) = ours.as_object_mut()
        && theirs["role"] == "toolResult"
        && theirs.get("content").is_none()
    {
        ours.remove("content");
    }
}
