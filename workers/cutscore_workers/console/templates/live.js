// Keep the parts marked data-live current. A reload would take the focus, the ticks and any note,
// and would leave the browser's own error page once the service had stopped.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName != fresh.nodeName || !old.attributes) return old.replaceWith(fresh);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, n) => {
    // A row is known by its id, so that a tick never passes to another candidate.
    const same = node.id && document.getElementById(node.id);
    while (same?.parentNode == old && old.childNodes[n] != same) old.childNodes[n].remove();
    const there = old.childNodes[n];
    if (there && (there.id || "") == (node.id || "")) patch(there, node);
    else old.insertBefore(node, there);
  });
  while (old.childNodes[wanted.length]) old.lastChild.remove();
}

async function refresh() {
  let stale = "unheard";
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.status == 401) stale = "signed-out";
    if (fresh.querySelector("[data-live]")) {
      for (const part of document.querySelectorAll("[data-live]")) patch(part, fresh.getElementById(part.id));
      document.title = fresh.title;
      stale = "";
    }
  } catch {}
  document.body.className = stale;
}

(function later() { setTimeout(() => refresh().then(later), 5000); })();
