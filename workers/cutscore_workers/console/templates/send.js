// Send a proctor's form without leaving the page, which a service that is down would replace with
// the browser's own error page. A form takes effect once, so it can be sent again to show a refusal.
const form = document.querySelector("form[action^=proctor]");
form?.addEventListener("submit", async function send(event) {
  event.preventDefault();
  const told = document.getElementById("sending"), body = new URLSearchParams(new FormData(form, event.submitter));
  told.textContent = "Sending…";
  try {
    const reply = await fetch(form.action, { method: "POST", body, signal: AbortSignal.timeout(60000) });
    if (reply.redirected) return location.assign(reply.url);
    if ((await reply.text()).includes("<main>")) { // ours, and not a proxy's
      form.removeEventListener("submit", send);
      return form.requestSubmit(event.submitter);
    }
  } catch {}
  told.textContent = `Not confirmed: “${event.submitter.innerText}”. The service cannot be reached. Press it again: it takes effect only once.`;
});
