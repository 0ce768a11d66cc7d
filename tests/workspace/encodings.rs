//! Files as people save them give the same text, and keep their form.

use std::fs;

use encoding_rs::{BIG5, EUC_KR, GBK, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};

use crate::support::*;

const FRENCH: &str = "Le café de l’hôtel est fermé à Noël.";

type Save = Box<dyn Fn(&str) -> Vec<u8>>;

fn forms() -> Vec<(&'static str, Save)> {
    let legacy = [
        (FRENCH, WINDOWS_1252),
        ("Price: £5, naïve, 5 µm", WINDOWS_1252),
        ("Zażółć gęślą jaźń, proszę księdza.", WINDOWS_1250),
        ("Это описание файла настроек программы.", WINDOWS_1251),
        ("これは設定ファイルの説明です。", SHIFT_JIS),
        ("这是配置文件的说明，请保存后重新启动。", GBK),
        ("這是設定檔的說明，請儲存後重新啟動。", BIG5),
        ("이것은 설정 파일에 대한 설명입니다.", EUC_KR),
    ];
    let utf16 = |mark: &'static str, unit: fn(u16) -> [u8; 2]| -> Save {
        Box::new(move |text| [mark, text].concat().encode_utf16().flat_map(unit).collect())
    };
    let mut forms: Vec<(_, Save)> = vec![
        (FRENCH, Box::new(|text| text.into())),
        (FRENCH, Box::new(|text| ["\u{feff}", text].concat().into())),
        (FRENCH, utf16("\u{feff}", u16::to_le_bytes)),
        (FRENCH, utf16("\u{feff}", u16::to_be_bytes)),
        (FRENCH, utf16("", u16::to_le_bytes)),
    ];
    for (line, encoding) in legacy {
        forms.push((line, Box::new(|text| encoding.encode(text).0.into())));
    }
    forms
}

#[tokio::test]
async fn a_file_keeps_its_form_through_every_tool() {
    let site = Site::new();
    for (line, save) in forms() {
        for end in ["\n", "\r\n", "\r"] {
            let saved = |text: &str| save(&text.replace('\n', end));
            let on_disk = || fs::read(site.root.join("f")).unwrap();
            let text = format!("start\n{line}\nOLD\n");
            site.put("f", saved(&text));
            assert_eq!(site.ok("read", json!({ "path": "f" })).await, text);
            assert_eq!(site.ok("grep", json!({ "pattern": line })).await, format!("f:2: {line}"));

            let new = format!("{line}\nend");
            site.ok("edit", json!({ "path": "f", "oldText": "OLD", "newText": new })).await;
            assert_eq!(on_disk(), saved(&text.replace("OLD", &new)), "{line} {end:?}");
            site.ok("write", json!({ "path": "f", "content": text })).await;
            assert_eq!(on_disk(), saved(&text), "{line} {end:?}");
        }
    }
}

#[tokio::test]
async fn an_encoding_that_shows_late_in_a_large_file_is_found() {
    let site = Site::new();
    for (line, save) in forms() {
        site.put("f", save(&["plain\n".repeat(40_000), format!("{line}\n").repeat(9000)].concat()));
        let last = site.ok("read", json!({ "path": "f", "offset": 49_000 })).await;
        assert_eq!(last, format!("{line}\n"));
        let first = site.ok("grep", json!({ "pattern": line, "limit": 1 })).await;
        assert!(first.starts_with(&format!("f:40001: {line}\n")), "{first}");
    }
}

#[tokio::test]
async fn write_keeps_mixed_line_ends_and_stray_bytes() {
    let site = Site::new();
    site.put("f", b"\xC3\xA9 \xC3\xA0\r\nstray \xFF\nc\r\n");
    let shown = site.ok("read", json!({ "path": "f" })).await;
    assert_eq!(shown, "é à\nstray \u{fffd}\nc\n");
    site.ok("write", json!({ "path": "f", "content": shown + "d\n" })).await;
    assert_eq!(
        fs::read(site.root.join("f")).unwrap(),
        b"\xC3\xA9 \xC3\xA0\r\nstray \xFF\nc\r\nd\r\n"
    );
}

#[tokio::test]
async fn a_character_that_the_encoding_lacks_is_named_and_nothing_changes() {
    let site = Site::new();
    let saved = WINDOWS_1252.encode(FRENCH).0;
    site.put("f", &saved);
    let refusal =
        site.error("edit", json!({ "path": "f", "oldText": "Le", "newText": "🦀" })).await;
    assert_has(refusal, "`🦀`, which the file's encoding, windows-1252, does not have");
    assert_eq!(fs::read(site.root.join("f")).unwrap(), *saved);
}

#[tokio::test]
async fn a_file_is_found_by_the_name_that_people_type() {
    for (typed, stored) in [
        ("résumé/a", "re\u{301}sume\u{301}/a"),
        ("At 1.02 PM", "At 1.02\u{202f}PM"),
        ("Bob's", "Bob’s"),
        ("@src/a", "src/a"),
        ("@types/a", "@types/a"),
    ] {
        let site = Site::with(&[(stored, "found"), ("types/a", "another")]);
        assert_eq!(site.ok("read", json!({ "path": typed })).await, "found");
    }
}
