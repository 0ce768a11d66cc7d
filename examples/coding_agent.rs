//! A line-based coding assistant for the working folder.
//!
//!     cargo run --features full --example coding_agent -- PROVIDER MODEL [BASE_URL]
//!
//! Type a request. While it works, type to steer it, or `/abort` to stop it. It asks before it
//! writes a file or runs a command.

use std::io::{BufRead, Write};

use pi_agent::resources::Resources;
use pi_agent::workspace::Workspace;
use pi_agent::*;
use tokio::sync::{mpsc, oneshot};

/// What the agent wants to do, and where the answer goes.
type Question = (String, oneshot::Sender<bool>);

async fn ask(user: mpsc::Sender<Question>, approval: Approval) -> Option<Verdict> {
    let (answer, answered) = oneshot::channel();
    user.send((format!("{} {:#}", approval.tool, approval.arguments), answer)).await.ok()?;
    Some(match answered.await {
        Ok(true) => Verdict::Approve,
        _ => Verdict::Deny("The user did not allow this.".into()),
    })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let model = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [provider, model] => Endpoint::named(provider, model)?,
        [provider, model, url] => Endpoint::named(provider, model)?.base_url(url),
        _ => return Err("usage: coding_agent PROVIDER MODEL [BASE_URL]".into()),
    };
    let resources = Resources::search().user_dirs().project(".").load();
    let workspace = Workspace::new(".")?.with_readable(resources.skill_folders())?;
    let (user, mut questions) = mpsc::channel(1);
    let agent = Agent::builder(model)
        .system("You are a careful programmer working in the user's project.")
        .tools(workspace.tools(["read", "grep", "find", "ls", "write", "edit", "bash"])?)
        .hook(resources)
        .permissions(|call, _| match Workspace::READ_ONLY.contains(&&*call.name) {
            true => Decision::Allow,
            false => Decision::ask("It may change something."),
        })
        .approver(move |approval, _| ask(user.clone(), approval))
        .build()?;

    let (session, mut lines) = (agent.session(), typed_lines());
    while let Some(line) = prompt("> ", &mut lines).await? {
        if !["", "/abort"].contains(&line.trim()) {
            work(&session, line, &mut lines, &mut questions).await?;
        }
    }
    Ok(())
}

async fn work(
    session: &Session,
    request: String,
    lines: &mut mpsc::Receiver<String>,
    questions: &mut mpsc::Receiver<Question>,
) -> Result<(), BoxError> {
    let mut run = session.prompt(request);
    loop {
        tokio::select! {
            event = run.next() => match event {
                Some(event) => show(&event)?,
                None => break,
            },
            Some((action, answer)) = questions.recv() => {
                // An abort withdraws the questions that are still waiting.
                if answer.is_closed() {
                    continue;
                }
                let typed = prompt(&format!("Allow {action}? [y/N] "), lines).await?.unwrap_or_default();
                match typed.trim().to_lowercase().as_str() {
                    "y" | "yes" => drop(answer.send(true)),
                    "" | "n" | "no" => {}
                    _ => interject(session, typed.trim())?,
                }
            }
            Some(line) = lines.recv() => interject(session, line.trim())?,
        }
    }
    if let Err(error) = run.await {
        println!("[{error}]");
    }
    // It was meant for that run, not for the next.
    for unsent in session.clear_steering() {
        println!("[not sent: {}]", unsent.text());
    }
    Ok(())
}

fn interject(session: &Session, line: &str) -> Result<(), Error> {
    match line {
        "" => {}
        "/abort" => session.abort(),
        _ => session.steer(line)?,
    }
    Ok(())
}

fn show(event: &Event) -> std::io::Result<()> {
    match event {
        Event::MessageEnd { message: Message::Assistant(reply) } if !reply.text().is_empty() => {
            println!()
        }
        Event::ToolExecutionEnd { call, result, .. } => {
            println!("[{}] {:.100}", call.name, result.text().lines().next().unwrap_or_default());
        }
        _ => print!("{}", event.text_delta().unwrap_or_default()),
    }
    std::io::stdout().flush()
}

async fn prompt(text: &str, lines: &mut mpsc::Receiver<String>) -> std::io::Result<Option<String>> {
    print!("{text}");
    std::io::stdout().flush()?;
    Ok(lines.recv().await)
}

/// Reads on a thread of its own, because a read of the terminal cannot be cancelled.
fn typed_lines() -> mpsc::Receiver<String> {
    let (send, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut typed = std::io::stdin().lock().split(b'\n').map_while(Result::ok);
        typed.try_for_each(|line| send.blocking_send(String::from_utf8_lossy(&line).into_owned()))
    });
    lines
}
