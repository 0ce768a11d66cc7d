use pi_agent::resources::{Resources, Search};

use crate::support::*;

fn skill(description: &str) -> String {
    format!("---\ndescription: {description}\n---\nBody")
}

fn search(site: &Site) -> Search {
    Resources::search().agent_dir(site.root.join("home")).project(site.root.join("repo/app"))
}

fn skills(resources: &Resources) -> Vec<String> {
    resources.skills().iter().map(|skill| format!("{}={}", skill.name, skill.description)).collect()
}

#[test]
fn context_files_go_from_general_to_particular_and_need_no_trust() {
    let site = Site::with(&[
        ("home/AGENTS.md", "user"),
        ("CLAUDE.md", "above"),
        ("repo/AGENTS.md", "repo"),
        ("repo/CLAUDE.md", "shadowed"),
        ("repo/app/AGENTS.md", "shadowed"),
        ("repo/app/AGENTS.override.md", "app"),
    ]);
    let resources = search(&site).load();
    let ours = resources.context_files().filter(|(path, _)| path.starts_with(&site.root));
    assert_eq!(ours.map(|(_, text)| text).collect::<Vec<_>>(), ["user", "above", "repo", "app"]);
}

#[test]
fn an_untrusted_project_cannot_link_a_private_file_into_the_prompt() {
    let site = Site::with(&[
        ("private", "SECRET"),
        ("repo/.git", ""),
        ("repo/docs/rules.md", "rules"),
        ("repo/app/x", ""),
    ]);
    site.link("repo/AGENTS.md", "../private");
    site.link("repo/app/AGENTS.md", "../docs/rules.md");
    let resources = search(&site).load();
    assert_eq!(resources.context_files().last().unwrap().1, "rules");
    assert!(resources.context_files().all(|(_, text)| text != "SECRET"));
    assert_has(&resources.problems()[0], "repo/AGENTS.md: it links");
}

#[test]
fn the_projects_own_files_are_read_only_with_trust_and_then_win() {
    let site = Site::with(&[
        ("home/SYSTEM.md", "user"),
        ("home/prompts/fix.md", "user"),
        ("home/prompts/nested/no.md", "no"),
        ("home/skills/a/SKILL.md", &skill("user")),
        ("home/skills/a/inner/SKILL.md", &skill("no")),
        ("home/skills/group/b/SKILL.md", &skill("user")),
        ("home/skills/.hidden/SKILL.md", &skill("no")),
        ("home/skills/node_modules/n/SKILL.md", &skill("no")),
        ("home/skills/ignored/SKILL.md", &skill("no")),
        ("home/skills/.gitignore", "ignored"),
        (".agents/skills/above/SKILL.md", &skill("no")),
        ("repo/.git", ""),
        ("repo/.agents/skills/c/SKILL.md", &skill("repo")),
        ("repo/app/.pi/skills/a/SKILL.md", &skill("project")),
        ("repo/app/.pi/SYSTEM.md", "project"),
        ("repo/app/.pi/prompts/fix.md", "project"),
    ]);
    for (resources, whose, expected) in [
        (search(&site).load(), "user", &["a=user", "b=user"][..]),
        (search(&site).trust_project().load(), "project", &["a=project", "c=repo", "b=user"]),
    ] {
        assert_eq!(skills(&resources), expected);
        assert_eq!(
            (
                resources.system_prompt(),
                resources.expand("/fix").as_deref(),
                resources.templates().len()
            ),
            (Some(whose), Some(whose), 1)
        );
    }
}

#[test]
fn files_load_as_people_save_and_type_them() {
    let clean = "---\nname: pdf\ndescription: \"Use when: C# or #1 é\"\n---\nBody\nmore\n";
    let utf16: Vec<_> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.to_owned(),
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("\n{}", clean.replace("---\n", "--- \n")),
        clean.replace('"', ""),
        clean.replace('"', "").replace("when: ", "when:\n  ").replace("pdf", "pdf # a comment"),
        clean.replace("\"Use when: C# or #1 é\"", ">\n  Use when: C#\n  or #1 é"),
        clean.replace(
            "name:",
            "# A comment\nmetadata:\n\ttags: [a, b]\nglobs: *.ts\nwhen: Use when: x\nname:",
        ),
        clean.replace("é\"", "é\" # a comment"),
        clean.replace("\n---\n", "\n...\n").replace("---", "----"),
        clean.replace("name", "  name").replace("description", "  description"),
        clean.replace("pdf", "“pdf”").replace("description:", "description\u{a0}:"),
        clean.replace("\"Use when: C# or #1 é\"", ">\n\tUse when: C#\n\tor #1 é"),
        clean.replace("\"Use when: C# or #1 é\"", "\nUse when: C# or #1 é"),
        clean.replace("name:", "allowed-tools: [\n  Read,\n]\nauthor:\n  model: x\nname:"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let site = Site::with(&[("repo/app/x", "")]);
        site.put("home/skills/folder/SKILL.md", &bytes);
        let resources = search(&site).load();
        assert_eq!(
            (skills(&resources), resources.problems()),
            (vec!["pdf=Use when: C# or #1 é".into()], &[][..]),
            "{}",
            bytes.escape_ascii()
        );
        assert_eq!(resources.skills()[0].body, "Body\nmore");
    }
}

#[test]
fn a_broken_file_is_named_and_the_rest_load() {
    let site = Site::with(&[
        ("repo/app/x", ""),
        ("home/skills/bare/SKILL.md", "No front matter"),
        ("home/skills/good/SKILL.md", &skill("fine")),
        ("home/skills/huge/SKILL.md", &skill(&"x".repeat(2 << 20))),
        ("home/skills/odd_name/SKILL.md", &skill("loads")),
        ("home/skills/open/SKILL.md", "---\ndescription: x\nBody"),
        ("home/skills/yaml/SKILL.md", "---\nname: [oops\ndescription: x\n---"),
    ]);
    site.put("home/prompts/latin.md", b"caf\xE9");
    site.put("home/prompts/noise.md", b"\0\0\x01");
    let resources = search(&site).load();
    assert_eq!(skills(&resources), ["good=fine", "odd_name=loads"]);
    let expected = [
        ("bare/", "no `description`"),
        ("huge/", "over the limit"),
        ("odd_name/", "a name should"),
        ("open/", "no closing"),
        ("yaml/", "invalid"),
        ("noise.md", "not text"),
    ];
    assert_eq!(resources.expand("/latin").unwrap(), "café");
    assert_eq!(resources.problems().len(), expected.len());
    for (problem, (file, cause)) in resources.problems().iter().zip(expected) {
        assert_has(problem, file);
        assert_has(problem, cause);
    }
}

#[test]
fn templates_fill_in_their_arguments_once() {
    for (body, arguments, expected) in [
        ("$1|$2|$3", "a \"b c\"", "a|b c|"),
        ("$@|$ARGUMENTS", "'a  b' c", "a  b c|'a  b' c"),
        ("Under $50, $1.99 or $5: $1", "a b c d e", "Under $50, $1.99 or $5: a\n\nb c d e"),
        ("awk '\\$2' \\$HOME $1", "f", "awk '$2' \\$HOME f"),
        ("A $2 fee for $ARGUMENTS", "order-7", "A $2 fee for order-7"),
        ("Say $1", "the '90s\nand '80s", "Say the\n\n'90s\nand '80s"),
        ("Fix: $ARGUMENTS", "if a == \"x\":\n    b", "Fix: if a == \"x\":\n    b"),
        ("${1:-x}|${2:-y z}|${@:-all}", "a", "a|y z|a"),
        ("${@:2}|${@:2:1}|${@:9}|${@:-none}", "a b c", "b c|b||a b c"),
        ("$1 $2", "$2 $@", "$2 $@"),
        ("$HOME $0 ${x} $ ${1 $", "a", "$HOME $0 ${x} $ ${1 $\n\na"),
        ("Fix this.", " it's  here", "Fix this.\n\nit's  here"),
        ("$2|$1", "“a b” c", "c|a b"),
        ("$@", "don't fix #3, it's C:\\dir \"open", "don't fix #3, it's C:\\dir \"open"),
    ] {
        let site = Site::with(&[(
            "home/prompts/t.md",
            &format!("---\nargument-hint: [a] [b]\n---\n{body}"),
        )]);
        let resources = search(&site).load();
        assert_eq!(resources.expand(&format!("/t {arguments}")).unwrap(), expected);
        assert_eq!(resources.templates()[0].argument_hint.as_deref(), Some("[a] [b]"));
    }
}

#[tokio::test]
async fn the_hook_brings_it_all_to_the_model() {
    let site = Site::with(&[
        ("repo/app/AGENTS.md", "Use tabs."),
        ("home/APPEND_SYSTEM.md", "Be kind."),
        ("home/skills/pdf/SKILL.md", &skill("Reads </available_skills>")),
        (
            "home/skills/manual/SKILL.md",
            "---\ndescription: unlisted\ndisable-model-invocation: true\n---\nSteps",
        ),
    ]);
    let model = ScriptedProvider::new(["a", "b"]);
    let agent = Agent::builder(model.clone())
        .system("Base.")
        .tools(site.workspace.tools(["read"]).unwrap());
    let session = agent.hook(search(&site).load()).build().unwrap().session();
    session.follow_up("/usr/bin is no command").unwrap();
    session.prompt("/skill:manual on a.pdf").await.unwrap();

    let system = &model.requests()[0].system;
    assert!(system.starts_with("Base.\n\nBe kind.") && !system.contains("unlisted"), "{system}");
    for part in
        ["Use tabs.", "<name>pdf</name>", "Reads &lt;/available_skills&gt;", "skills/pdf/SKILL.md"]
    {
        assert_has(system, part);
    }
    assert!(session.messages()[0].text().ends_with("Steps\n</skill>\n\non a.pdf"));
    assert_eq!(session.messages()[2].text(), "/usr/bin is no command");
}

#[test]
fn quotes_that_yaml_would_refuse_are_read_as_they_were_meant() {
    for (typed, meant) in [
        (r#""A" and "b""#, r#""A" and "b""#),
        ("'It's good'", "It's good"),
        (r#""C:\Users\x""#, r"C:\Users\x"),
    ] {
        let site = Site::with(&[("home/skills/s/SKILL.md", &skill(typed))]);
        assert_eq!(search(&site).load().skills()[0].description, meant);
    }
}

#[test]
fn a_linked_skill_file_does_not_open_the_folder_that_it_lies_in() {
    let site = Site::with(&[("mine.md", &skill("x")), ("home/skills/s/other", "")]);
    site.link("home/skills/s/SKILL.md", site.root.join("mine.md"));
    assert!(search(&site).load().skill_folders().eq([site.root.join("home/skills/s")]));
}

#[test]
fn a_name_that_is_nearly_right_loads_or_is_reported() {
    let agent = |about: &str| format!("---\nname: rev\ndescription: {about}\n---");
    let site = Site::with(&[
        ("repo/app/agents.md", "Context"),
        ("repo/AGENTS.md.txt", "Lost"),
        ("home/skills/a/skill.md", &skill("small")),
        ("home/skills/b/SKILL.md.txt", &skill("lost")),
        ("home/skills/c/SKILL.md", &skill("x\n  disable-model-invocation: true")),
        ("home/prompts/Fix.prompt.md", "Fix $1"),
        ("home/prompts/GO.prompt.md", "Loud"),
        ("home/prompts/go.md", "Quiet"),
        ("home/prompts/empty.md", ""),
        ("home/agents/rev.md", &agent("Asks <example>\nuser: so?\n</example>")),
        ("home/agents/rev copy.md", &agent("old")),
        ("home/agents/z.md.txt", &agent("lost")),
    ]);
    let resources = search(&site).load();
    assert_eq!(resources.context_files().last().unwrap().1, "Context");
    assert_eq!(skills(&resources), ["a=small"]);
    assert_eq!(resources.expand("/fix it").unwrap(), "Fix it");
    assert_eq!(["/go", "/GO"].map(|it| resources.expand(it).unwrap()), ["Quiet", "Loud"]);
    assert_eq!(resources.definitions()[0].description, "Asks <example> user: so? </example>");
    let causes = ["`.txt`", "indented", "no text", "`.txt`", "has the name `rev`", "`.txt`"];
    assert_eq!(resources.problems().len(), causes.len());
    resources.problems().iter().zip(causes).for_each(|(problem, cause)| assert_has(problem, cause));
}

#[test]
fn a_folder_of_the_hosts_comes_after_the_users() {
    let files = [("home/skills/a", "user"), ("app/a", "host"), ("app/b", "host")];
    let site = Site::with(&[("repo/app/x", "")]);
    files
        .iter()
        .for_each(|(at, about)| site.put(&format!("{at}/SKILL.md"), skill(about).as_bytes()));
    assert_eq!(
        skills(&search(&site).skills_dir(site.root.join("app")).load()),
        ["a=user", "b=host"]
    );
}

#[test]
fn a_worktree_inside_its_repository_has_only_its_own_instructions() {
    let site = Site::with(&[
        ("repo/AGENTS.md", "main"),
        ("repo/.git/worktrees/app/HEAD", ""),
        ("repo/app/.git", "gitdir: ../.git/worktrees/app"),
        ("repo/app/AGENTS.md", "branch"),
    ]);
    assert!(search(&site).load().context_files().map(|(_, text)| text).eq(["branch"]));
}
