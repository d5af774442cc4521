document.querySelector("[data-passkey]")?.addEventListener("click", async ({ target: button }) => {
  const options = JSON.parse(document.getElementById("passkey_options").textContent);
  try {
    const credential = await (button.dataset.passkey === "create"
      ? navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) })
      : navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) }));
    button.form.credential.value = JSON.stringify(credential);
    button.form.submit();
  } catch {
    const message = document.getElementById("passkey_failed");
    button.form.append(message);
    message.hidden = false;
  }
});
