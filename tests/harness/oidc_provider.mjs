// Usage: node oidc_provider.mjs MODULE PORT REDIRECT_URI. Any password signs in; the login is the subject.
const [module, port, redirect] = process.argv.slice(2);
const { default: Provider } = await import(module);

new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "reach", client_secret: "s3cret", redirect_uris: [redirect] }],
  claims: { profile: ["name", "preferred_username", "groups"], email: ["email", "email_verified"] },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, name: "Lin Wei", preferred_username: sub, groups: ["finance"], email: `${sub}@example.com`, email_verified: true }),
  }),
}).listen(Number(port), "127.0.0.1");
