// Keeps the page current. The server sends it whole, and only the nodes that differ are changed, so
// that focus, scrolling, selections and open folds stay as the reader left them.

const SILENCE = 15000;
const LABELS = { connecting: "Connecting", live: "Live", stale: "Out of date", offline: "Disconnected" };
const $ = (selector) => document.querySelector(selector);

// The token moves from the address to the browser's storage, which no other port can read.
const token = new URLSearchParams(location.search).get("token");
try {
  localStorage.setItem("token", token);
  const address = new URL(location);
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
} catch {
  // With no storage it stays in the address, so that a reload works.
}

function withToken(href) {
  const address = new URL(href);
  address.searchParams.set("token", token);
  return address;
}

const AGES = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");

function showAges(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const seconds = (Date.now() - date) / 1000;
    const [unit, length] = AGES.find(([, length]) => seconds >= length) ?? [];
    const age = unit ? relative.format(-Math.floor(seconds / length), unit) : "just now";
    if (time.textContent !== age) time.textContent = age;
    time.title = date.toLocaleString();
  }
}

function morph(old, wanted) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const children = [...wanted.childNodes];
  const ids = new Set(children.map((child) => child.id));
  const byId = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (ids.has(child.id)) byId.set(child.id, child);
    else child.remove();
  }
  let next = old.firstChild;
  for (const child of children) {
    const isAlike = next && !next.id && next.nodeName === child.nodeName;
    const same = child.id ? byId.get(child.id) : isAlike && next;
    byId.delete(child.id);
    if (same && same === next) next = next.nextSibling;
    else old.insertBefore(same || child, next);
    if (same) morph(same, child);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

let source, watchdog, isNewAddress = false;

function setLink(state) {
  document.documentElement.dataset.link = state;
  if ($("#link").textContent !== LABELS[state]) $("#link").textContent = LABELS[state];
  if (state !== "connecting") $("#offline").hidden = state !== "offline";
}

function show(html) {
  const wanted = new DOMParser().parseFromString(html, "text/html").querySelector("#app");
  const focused = document.activeElement;
  showAges(wanted);
  morph($("#app"), wanted);
  // A node loses the focus when it moves, as a row does when its state changes.
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  // What the reader has typed or chosen no longer follows the attributes.
  for (const field of isNewAddress ? document.querySelectorAll("#filters [name]") : []) {
    const value = field.selectedOptions ? (field.querySelector("[selected]")?.value ?? "") : field.defaultValue;
    if (field !== focused) field.value = value;
  }
  if (isNewAddress && location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView({ block: "nearest" });
  isNewAddress = false;
  document.title = wanted.dataset.title;
  setLink("outage" in wanted.dataset ? "stale" : "live");
}

function expectNews(within, then) {
  clearTimeout(watchdog);
  watchdog = setTimeout(then, within);
}

function disconnect() {
  source?.close();
  clearTimeout(watchdog);
}

function connect() {
  const lose = () => {
    disconnect();
    setLink("offline");
    expectNews(2000, connect);
  };
  disconnect();
  source = new EventSource(withToken(location.href));
  source.onerror = lose;
  source.onmessage = ({ data }) => (show(JSON.parse(data)), expectNews(SILENCE, lose));
  source.addEventListener("beat", () => expectNews(SILENCE, lose));
  expectNews(SILENCE, lose);
}

// Another view of the same page. It comes through the stream, so the reader keeps their place.
function go(address, how) {
  history[how](null, "", address);
  isNewAddress = true;
  connect();
}

function filter(form) {
  const chosen = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  go(location.pathname + (chosen.size ? `?${chosen}` : ""), "replaceState");
}

let typing;
document.addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => filter(target.form), 120);
});
document.addEventListener("submit", (event) => (event.preventDefault(), filter(event.target)));
addEventListener("popstate", () => go(location.href, "replaceState"));

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[href^='/']");
  const button = event.target.closest("button");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    if (link.matches("a.toggle, a.tile, .phases a, .cause a")) go(link.href, "pushState");
    else location.assign(withToken(link.href));
  } else if (button?.id === "unfold") {
    const folds = [...document.querySelectorAll("#review details")];
    const open = folds.some((fold) => !fold.open);
    folds.forEach((fold) => (fold.open = open));
  } else if (button?.classList.contains("copy")) {
    getSelection().selectAllChildren(button.previousElementSibling);
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && $("#q") && !event.target.matches("input, select")) {
    event.preventDefault();
    $("#q").focus();
  }
});

// A browser opens only six connections to one server, so a hidden tab gives up its own.
function followVisibility() {
  setLink("connecting");
  if (!document.hidden) return connect();
  disconnect();
  document.title = document.title.replace(/^[✕◐◆✓] /, "");
}
document.addEventListener("visibilitychange", followVisibility);

showAges(document);
setInterval(showAges, 20000, document);
followVisibility();
