// Runs before an exported page, for the benchmark. Each time ends once the frame that shows the result is drawn.

const drawn = () =>
  new Promise((resolve) => {
    const channel = new MessageChannel();
    channel.port1.onmessage = () => resolve(performance.now());
    requestAnimationFrame(() => channel.port2.postMessage(null));
  });

async function firstPaint() {
  for (;;) {
    const now = await drawn();
    if (document.querySelector(".qd-listing .qd-row"))
      return now - performance.getEntriesByName("qdlab-data")[0].startTime;
  }
}

window.stopwatch = { firstPaint: firstPaint(), lastKey: null };
addEventListener("keydown", ({ timeStamp }) => (stopwatch.lastKey = drawn().then((now) => now - timeStamp)), true);
