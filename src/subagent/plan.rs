//! Decides what a task's child may have, or refuses the task.

use std::sync::Arc;

use super::brief::{Brief, IsChild};
use super::child::{Child, Delegation};
use super::in_process::InProcess;
use super::{Definition, Subagents, Task, check_text, guide};
use crate::resources::names::{fits, folded, is_near_miss};
use crate::{Context, Error, Folders, Provider, Session, Tool};

const READ_ONLY: [&str; 4] = ["read", "grep", "find", "ls"];
const ROLE: &str = "You are a subagent: another agent has handed you one task, and sees nothing of your \
    work but your last message. Make that message a complete report, and say what you could not check.";

type Named<'a> = (&'a str, &'a Arc<dyn Tool>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Blocking,
    Job,
}

impl Subagents {
    /// Makes a child that has not started yet.
    pub(super) fn plan(
        &self,
        kind: Kind,
        task: Task,
        parent: &Session,
        values: &Context,
    ) -> Result<Delegation, Error> {
        if parent.local::<IsChild>().get() {
            return Err(Error::config("a subagent cannot delegate"));
        }
        check_text("task", &task.text, self.limits.task_bytes)?;
        let definition = task.agent.as_deref().map(|name| self.definition(name)).transpose()?;
        let provider = self.provider(definition, parent)?;
        let cwd = task.cwd.as_ref().map(|cwd| {
            let folders = work_tools(parent).find_map(|(_, tool)| tool.folders());
            let folders =
                folders.ok_or_else(|| Error::config("`cwd` needs a parent with file tools"));
            folders?.enter(cwd).map(|folders| folders.cwd)
        });
        let cwd = cwd.transpose()?;

        let place = |folders: Folders| cwd.iter().try_fold(folders, Folders::enter);
        let tools = self.tools_for(kind, &task, definition, parent)?.into_iter();
        let tools =
            tools.map(|(name, tool)| Ok((name.into(), tool.folders().map(place).transpose()?)));
        let moved =
            cwd.as_ref().map(|cwd| format!("Your own working folder is {}.", cwd.display()));
        let system = [
            parent.agent().system().replace(guide(), "").trim(),
            ROLE,
            moved.as_deref().unwrap_or_default(),
            definition.map_or("", |definition| &definition.instructions),
        ]
        .join("\n\n");
        let thinking = task.thinking.or(definition.and_then(|definition| definition.thinking));
        let brief = Brief {
            tools: tools.collect::<Result<_, Error>>()?,
            task: task.text,
            system: system.trim().into(),
            thinking: thinking.unwrap_or(parent.thinking()),
            model: provider.model().id.to_string(),
            endpoint: self.process.as_ref().and_then(|_| provider.portable()),
            messaging: kind == Kind::Job,
        };
        let child: Box<dyn Child> = match &self.process {
            Some(process) => process.start(&brief, &provider.model(), parent)?,
            None => Box::new(InProcess::new(brief, provider, parent, values)?),
        };
        let timeout = task.timeout.map_or(self.limits.time, |own| own.min(self.limits.time));
        Ok(Delegation { child, timeout, limits: self.limits })
    }

    fn definition(&self, name: &str) -> Result<&Definition, Error> {
        self.definitions.iter().find(|it| it.name == name).ok_or_else(|| {
            Error::not_found(format!("no agent is called `{name:.100}`.{}", self.catalogue()))
        })
    }

    fn provider(
        &self,
        definition: Option<&Definition>,
        parent: &Session,
    ) -> Result<Arc<dyn Provider>, Error> {
        let own = parent.provider();
        match (definition.and_then(|definition| definition.model.as_deref()), &self.models) {
            (None, _) => Ok(own),
            (Some(model), _) if model == &*own.model().id => Ok(own),
            (Some(model), Some(find)) => find(model),
            (Some(model), None) => Err(Error::config(format!(
                "the agent needs the model `{model}`, and the host has not set `Subagents::models`"
            ))),
        }
    }

    fn tools_for<'p>(
        &self,
        kind: Kind,
        task: &Task,
        definition: Option<&Definition>,
        parent: &'p Session,
    ) -> Result<Vec<Named<'p>>, Error> {
        let listed = definition.and_then(|definition| definition.tools.as_ref());
        let denied = definition.map_or(&[][..], |definition| &definition.denied_tools);
        let lists = |name: &str| {
            listed.is_none_or(|list| list.iter().any(|it| fits(it, name)))
                && !denied.iter().any(|it| denies(it, name, parent))
        };
        let can_run = |name, tool| self.process.as_ref().is_none_or(|it| it.can_run(name, tool));
        let mut tools: Vec<_> =
            work_tools(parent).filter(|&(name, tool)| lists(name) && can_run(name, tool)).collect();
        if let Some(named) = &task.tools {
            let names: Vec<_> = tools.iter().map(|(name, _)| *name).collect();
            if let Some(other) = named.iter().find(|name| !names.contains(&name.as_str())) {
                return Err(Error::config(format!(
                    "the child cannot have the tool `{other:.100}`; it can have [{}]",
                    names.join(", ")
                )));
            }
            tools.retain(|(name, _)| named.iter().any(|it| it == name));
        } else if kind == Kind::Job && listed.is_none() {
            tools.retain(|(name, _)| READ_ONLY.contains(name));
        }
        Ok(tools)
    }
}

fn denies(typed: &str, tool: &str, parent: &Session) -> bool {
    // We cannot take one server's tool out of `mcp`.
    let is_behind_it = tool == "mcp" && typed.to_lowercase().starts_with("mcp_");
    let is_a_slip = is_near_miss(&folded(typed), &folded(tool))
        && !work_tools(parent).any(|(other, _)| fits(typed, other));
    fits(typed, tool) || is_behind_it || is_a_slip
}

fn work_tools(parent: &Session) -> impl Iterator<Item = Named<'_>> {
    let names = parent.agent().tools().iter().map(|spec| spec.name());
    let names = names.filter(|name| name.split('_').next() != Some("subagent"));
    names.filter_map(|name| Some((name, parent.agent().tool(name)?)))
}
