// The official TypeScript client, given only a URL. Prints where to sign in, reads the redirect, then calls a tool.
import { createInterface } from "node:readline/promises";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, redirectUrl] = process.argv.slice(-2);
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript client", redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (state) => void (kept.discovery = state),
  redirectToAuthorization: (address) => console.log(address.href),
};
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const client = () => new Client({ name: "test", version: "1" });

const first = transport();
await client().connect(first).catch(() => {});
await first.finishAuth(new URL(await createInterface(process.stdin).question("")).searchParams);
kept.tokens.access_token = "reach_ot_expired"; // so that it has to refresh
const connected = client();
await connected.connect(transport());
const answer = await connected.callTool({ name: "get_order", arguments: { order_id: "7" } });
console.log(answer.structuredContent.status);
process.exit();
