use base64::Engine;
use image::{DynamicImage, ImageFormat};

use crate::support::*;

#[tokio::test]
async fn pages_join_up_to_the_whole_file_within_the_limits() {
    for (width, lines) in [(1, 4500), (300, 1000)] {
        let text: String = (1..=lines).map(|number| format!("{number:é<width$}\n")).collect();
        let (site, mut joined, mut offset) = (Site::with(&[("f", &text)]), String::new(), Some(1));
        while let Some(at) = offset {
            let page = site.ok("read", json!({ "path": "f", "offset": at })).await;
            let (body, note) = page.split_once("\n[").unwrap_or((&page, ""));
            assert!(body.len() <= 51_200 && body.lines().count() <= 2000);
            joined += body;
            offset = note
                .split_once("offset=")
                .map(|(_, rest)| rest.trim_end_matches(".]").parse().unwrap());
        }
        assert!(joined == text);
    }
}

#[tokio::test]
async fn offsets_and_limits_at_the_edges() {
    let site = Site::with(&[
        ("f", "a\nb\nc"),
        ("ended", "a\n"),
        ("empty", ""),
        ("long", &format!("{}\nnext", "é".repeat(100_000))),
    ]);
    let read = async |path: &str, offset: u64, limit: u64| {
        site.output("read", json!({ "path": path, "offset": offset, "limit": limit })).await.text()
    };
    assert_eq!(read("f", 2, 1).await, "b\n\n[Lines 2 to 2. The rest begins at offset=3.]");
    assert_eq!(read("f", 0, 3).await, "a\nb\nc");
    assert_eq!(read("f", 3, u64::MAX).await, "c");
    assert_has(read("f", 4, 1).await, "the file has 3 lines");
    assert_has(read("ended", u64::MAX, 1).await, "the file has 1 lines");
    assert_has(read("empty", 1, 1).await, "empty");
    assert_has(read("long", 1, 9).await, "[Line 1 is cut. It goes on at offset=1, column=51201.]");
    assert_eq!(read("long", 2, 9).await, "next");
    let rest = site.ok("read", json!({ "path": "long", "column": 199_997 })).await;
    assert_eq!(rest, "éé\nnext");
    assert_has(site.error("read", json!({ "path": "f", "column": 3 })).await, "past the end");
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let site = Site::with(&[
        ("crlf", "BM é\r\ntwo\r\n"),
        ("bom", "\u{feff}BM é\ntwo\n"),
        ("plain", "BM é\ntwo\n"),
    ]);
    site.put(
        "utf16",
        "\u{feff}BM é\r\ntwo\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    for path in ["plain", "crlf", "bom", "utf16"] {
        assert_eq!(site.ok("read", json!({ "path": path })).await, "BM é\ntwo\n", "{path}");
        assert_eq!(
            site.ok("grep", json!({ "path": path, "pattern": "^BM é$" })).await,
            format!("{path}:1: BM é")
        );
    }
}

#[tokio::test]
async fn what_is_no_text_file_is_named() {
    let site = Site::with(&[("dir/binary", "ELF\n\0\0\0")]);
    site.ok("bash", json!({ "command": "mkfifo pipe" })).await;
    for (path, cause) in [
        ("dir", "a folder"),
        ("dir/binary", "binary"),
        ("pipe", "not a regular file"),
        ("none", "none: No such file"),
        ("a\0b", ""),
    ] {
        assert_has(site.error("read", json!({ "path": path })).await, cause);
    }
}

#[tokio::test]
async fn images_come_back_as_images_that_providers_take() {
    let site = Site::new();
    for (format, size, expected, expected_size) in [
        (ImageFormat::Png, (3, 2), "image/png", (3, 2)),
        (ImageFormat::Jpeg, (3, 2), "image/jpeg", (3, 2)),
        (ImageFormat::Gif, (3, 2), "image/gif", (3, 2)),
        (ImageFormat::WebP, (3, 2), "image/webp", (3, 2)),
        (ImageFormat::Bmp, (3, 2), "image/png", (3, 2)),
        (ImageFormat::Png, (4000, 10), "image/png", (2000, 5)),
    ] {
        DynamicImage::new_rgb8(size.0, size.1)
            .save_with_format(site.root.join("no-extension"), format)
            .unwrap();
        let output = site.output("read", json!({ "path": "no-extension" })).await;
        let [_, Content::Image { data, mime_type }] = &output.content[..] else {
            panic!("{output:?}")
        };
        let image = image::load_from_memory(
            &base64::engine::general_purpose::STANDARD.decode(data).unwrap(),
        )
        .unwrap();
        assert_eq!(
            (mime_type.as_str(), (image.width(), image.height())),
            (expected, expected_size)
        );
    }
}

#[tokio::test]
async fn a_damaged_image_is_an_error() {
    let (site, mut bytes) = (Site::new(), Vec::new());
    DynamicImage::new_rgb8(500, 500)
        .write_to(std::io::Cursor::new(&mut bytes), ImageFormat::Png)
        .unwrap();
    site.put("cut.png", &bytes[..bytes.len() / 2]);
    site.error("read", json!({ "path": "cut.png" })).await;
}

#[tokio::test]
async fn a_cut_result_is_in_a_file_that_only_its_conversation_can_read_even_after_a_restart() {
    let site = Site::new();
    let whole = || (0..40_000).map(|n| format!("row {n}\n")).collect::<String>();
    let model = ScriptedProvider::from_fn(|request| {
        assert!(request.tools.iter().all(|tool| tool.name() != "read_cut_result"));
        match request.messages().last().unwrap() {
            Message::User(said) if said.text() == "dump" => Reply::call("dump", json!({})),
            Message::User(path) => {
                Reply::call("read", json!({ "path": path.text(), "offset": 30_001, "limit": 1 }))
            }
            _ => "done".into(),
        }
    });
    let agent = Agent::builder(model)
        .tools(site.workspace.tools(["read"]).unwrap())
        .tool(tool_fn("dump", "", move |(), _| async move { Ok(whole()) }))
        .store(store::MemoryStore::new());
    let ask = async |session: &Session, prompt: &str| {
        session.prompt(prompt).await.unwrap().messages[2].text()
    };

    let session = agent.clone().build().unwrap().open("c").await.unwrap();
    let cut = ask(&session, "dump").await;
    let file = cut.split_once("in the file ").unwrap().1.split(' ').next().unwrap();
    assert!(std::fs::read_to_string(file).unwrap() == whole());
    assert_has(ask(&session, file).await, "row 30000\n");
    assert_has(ask(&session.agent().session(), file).await, "outside the workspace");

    drop(session);
    assert!(!std::path::Path::new(file).exists());
    let again = agent.build().unwrap().open("c").await.unwrap();
    assert_has(ask(&again, file).await, "row 30000\n");
}
