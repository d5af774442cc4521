// The official TypeScript client. Asks a server directly and through the gateway, and prints both sets of answers.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { url, key, mode, server, env, calls, document } = JSON.parse(process.argv.at(-1));
const plain = ({ _meta, resultType, ttlMs, cacheScope, isError, ...rest }) => ({ ...rest, isError: Boolean(isError) });

async function answers(transport, prefix, mode) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  await client.connect(transport);
  const [{ tools }, found] = [await client.listTools(), []];
  for (const [name, given] of Object.entries(calls)) {
    const { title, description, outputSchema } = tools.find((tool) => tool.name === prefix + name);
    found.push([title, description, outputSchema], plain(await client.callTool({ name: prefix + name, arguments: given })));
  }
  if (document) {
    found.push(plain(await client.listResources()), plain(await client.readResource({ uri: document })));
    found.push(plain(await client.getPrompt({ name: `${prefix}args-prompt`, arguments: { city: "Wuhan" } })));
  }
  const revision = client.getNegotiatedProtocolVersion();
  await client.close();
  return { revision, found };
}

const own = new StdioClientTransport({ command: server[0], args: server.slice(1), env, stderr: "ignore" });
const ours = new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${key}` } } });
console.log(JSON.stringify([await answers(own, "", "legacy"), await answers(ours, "w_", mode)]));
process.exit();
