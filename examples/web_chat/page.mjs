// Keeps a snapshot of the conversation up to date with the events, and draws it.
const $ = (selector) => document.querySelector(selector);
const textOf = ({ content, summary }) => summary ?? (content ?? []).map((part) => part.text ?? "").join("");
let state;

const changes = {
  snapshot: (snapshot) => (state = snapshot),
  agent_start: () => (state.isRunning = true),
  agent_end: () => (state.isRunning = false),
  message_update: ({ assistantMessageEvent: { type, delta } }) => {
    if (type === "text_delta") state.text = (state.text ?? "") + delta;
  },
  message_end: ({ message }) => {
    state.messages.push(message);
    state.text = null;
    forget(message.toolCallId);
  },
  tool_execution_start: ({ toolCallId }) => {
    forget(toolCallId);
    state.calls.push({ id: toolCallId });
  },
  tool_execution_end: ({ toolCallId, result, isError, paused, approval }) => {
    forget(toolCallId);
    if (approval) state.approvals.push(approval);
    if (!paused) state.results.push({ toolCallId, isError, ...result });
  },
};

function forget(id) {
  state.calls = state.calls.filter((call) => call.id !== id);
  state.results = state.results.filter((result) => result.toolCallId !== id);
  state.approvals = state.approvals.filter((approval) => approval.callId !== id);
}

// Strings become text nodes, so nothing that a model or a tool writes is ever markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function row(className, ...children) {
  return element("div", { className }, ...children);
}

function callRow(call, later) {
  const name = `${call.name} ${JSON.stringify(call.arguments)}`;
  const result = later.find((it) => it.toolCallId === call.id);
  if (result) return row(result.isError ? "tool failed" : "tool", `${name}\n→ ${textOf(result)}`);
  const approval = state.approvals.find((it) => it.callId === call.id);
  if (!approval) return row("tool", `${name}\n${state.calls.some((it) => it.id === call.id) ? "running…" : "waiting…"}`);
  const button = (label, verdict) =>
    element("button", { disabled: state.isRunning, onclick: () => send({ decide: [approval.id, verdict] }) }, label);
  const asked = `${approval.reason} Run ${approval.tool} with ${JSON.stringify(approval.arguments)}?\n`;
  return row("approval", asked, button("Approve", "approve"), button("Deny", { deny: "The user said no." }));
}

function* rows() {
  for (const [at, message] of state.messages.entries()) {
    if (message.role !== "toolResult" && textOf(message)) yield row(message.role, textOf(message));
    if (message.errorMessage) yield row("failed", message.errorMessage);
    const calls = message.stopReason === "toolUse" ? message.content.filter((it) => it.type === "toolCall") : [];
    for (const call of calls) yield callRow(call, [...state.messages.slice(at + 1, at + 1 + calls.length), ...state.results]);
  }
  if (state.text) yield row("assistant", state.text);
}

function draw() {
  $("#log").replaceChildren(...rows());
  $("#log").scrollTop = $("#log").scrollHeight;
  $("#send").textContent = state.isRunning ? "Steer" : "Send";
  $("#stop").disabled = !state.isRunning;
  $("#status").textContent = state.isRunning ? "working" : state.approvals.length ? "waiting for you" : "ready";
}

async function send(command) {
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(command) };
  const response = await fetch("command", request).catch(() => new Response("no connection", { status: 503 }));
  if (!response.ok) $("#status").textContent = await response.text();
  return response.ok;
}

let frame;
const events = new EventSource("events");
events.onerror = () => ($("#status").textContent = "reconnecting…");
events.onmessage = ({ data }) => {
  const event = JSON.parse(data);
  changes[event.type]?.(event);
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(draw);
};
$("#stop").onclick = () => send("stop");
$("form").onsubmit = async (event) => {
  event.preventDefault();
  if (await send({ say: $("input").value })) $("input").value = "";
};
