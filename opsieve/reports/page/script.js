// The page reads well without this; the controls that need it start hidden.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return true;
  } catch {
    // A page served over plain HTTP has no navigator.clipboard.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", code.textContent);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return isCopied;
  }
}

for (const button of all(".copyable button")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    button.textContent = (await copy(button.parentNode.querySelector("code"))) ? "Copied" : "Failed";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

for (const filter of all("input[type=search]")) {
  filter.hidden = false;
  filter.addEventListener("input", () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const item of all("[data-name]")) {
      item.hidden = !words.every((word) => item.dataset.name.toLowerCase().includes(word));
    }
    for (const group of all("[data-group]")) {
      group.hidden = all("[data-name]", group).every((item) => item.hidden);
    }
  });
}
