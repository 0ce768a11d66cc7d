use pi_agent::testing::{Recorder, Replayer};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_recording_plays_back_without_the_server_and_holds_no_secret() {
    for format in FORMATS {
        let (folder, echo) = (tempfile::tempdir().unwrap(), format!("bad {KEY}"));
        let (first, second) = echo.split_at(8);
        let busy =
            Response { status: Some(429), ..Response::ok([first.to_owned(), second.to_owned()]) };
        let calls = Response::ok([sse(&format.events(&[], &["a"]))]);
        let server = Server::new([
            busy.header("retry-after", "9").header("set-cookie", "cookie-secret"),
            calls,
            format.says("done"),
        ]);
        let run = async |transport: std::sync::Arc<dyn Transport>, prompt: &str| {
            let endpoint = format
                .endpoint("m", &server)
                .base_url("http://127.0.0.1/v1?key=query-secret")
                .transport(transport);
            let leaks = tool_fn("read", "", |_: Value, _| async { Ok(KEY) });
            Agent::builder(endpoint).tool(leaks).build().unwrap().prompt(prompt).await
        };
        let (recorder, file) = (Recorder::new(server.clone()), folder.path().join("cassette.json"));
        run(std::sync::Arc::new(recorder.clone()), "go").await.unwrap();
        recorder.save(&file).unwrap();
        let saved = std::fs::read_to_string(&file).unwrap();
        assert!(!saved.contains(KEY) && !saved.contains("-secret"), "{saved}");

        let (replayer, start) =
            (std::sync::Arc::new(Replayer::open(&file).unwrap()), tokio::time::Instant::now());
        assert_has(run(replayer.clone(), "stay").await.unwrap_err(), "differs from the next at `/");
        assert_eq!(run(replayer.clone(), "go").await.unwrap().text(), "done");
        assert_eq!((replayer.unused(), server.seen().len(), start.elapsed().as_secs()), (0, 3, 9));
    }
    assert_has(Replayer::open("none.json").err().unwrap(), "none.json");
}

#[tokio::test(start_paused = true)]
async fn one_endpoints_key_is_kept_out_of_anothers_requests_and_plain_words_are_left_alone() {
    let (folder, format) = (tempfile::tempdir().unwrap(), Format::Chat);
    let (server, file) = (Server::new([format.says("search it")]), folder.path().join("it.json"));
    let ask = async |transport: std::sync::Arc<dyn Transport>, key: &str| {
        let endpoint = format.endpoint("m", &server).api_key(key).header("x-team", "search");
        let agent = Agent::builder(endpoint.transport(transport)).build().unwrap();
        agent.prompt("Remove unused keys: sk-first, sk-second!").await.unwrap().text()
    };
    let recorder = std::sync::Arc::new(Recorder::new(server.clone()));
    for key in ["sk-first", "sk-second"] {
        ask(recorder.clone(), key).await;
    }
    recorder.save(&file).unwrap();
    assert!(!std::fs::read_to_string(&file).unwrap().contains("sk-"));
    assert_eq!(
        ask(std::sync::Arc::new(Replayer::open(&file).unwrap()), "unused").await,
        "search it"
    );
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_spells_out_a_secret_in_pieces_is_not_saved() {
    for format in FORMATS {
        let (folder, (head, tail)) = (tempfile::tempdir().unwrap(), KEY.split_at(4));
        let server = Server::new([Response::ok([sse(&format.events(&[head, tail], &[]))])]);
        let (recorder, file) = (Recorder::new(server.clone()), folder.path().join("it.json"));
        let endpoint = format.endpoint("m", &server).transport(recorder.clone());
        Agent::builder(endpoint).build().unwrap().prompt("go").await.unwrap();
        assert_has(recorder.save(&file).unwrap_err(), "spells out a secret");
        assert!(!file.exists());
    }
}
