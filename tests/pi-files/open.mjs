// Opens a session file with the real Pi, which is in NODE_MODULES.
// Prints the context that Pi rebuilds, or with `--time` the median milliseconds that this takes.
const { SessionManager } = await import(`${process.env.NODE_MODULES}/@earendil-works/pi-coding-agent/dist/index.js`);
const open = () => SessionManager.open(process.argv[2]).buildSessionContext().messages;

if (process.argv[3] === "--time") {
  const times = Array.from({ length: 5 }, () => {
    const start = performance.now();
    open();
    return performance.now() - start;
  });
  console.log(times.sort((a, b) => a - b)[2]);
} else {
  console.log(JSON.stringify(open()));
}
