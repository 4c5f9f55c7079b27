// Starts an MCP server in a sandbox and calls one of its tools. The server can read the system and its own folder,
// and has no network and none of this process's secrets.
// Usage: mcp-launcher.mts SERVER_FOLDER SERVER_SCRIPT TOOL JSON_ARGUMENTS
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'
import { createSandbox, presets } from 'cordon-sandbox'

const [folder, script, tool, given] = process.argv.slice(2)

await using sandbox = await createSandbox([
  presets.strict,
  {
    cwd: folder,
    filesystem: { allowRead: [process.execPath], reportReads: true },
    // A server runs, and talks, for as long as it is needed.
    limits: { timeoutMs: null, maxCpuSeconds: null, maxOutputBytes: null },
  },
])
sandbox.on('violation', ({ kind, target }) => console.error(`refused: ${kind} ${target}`))

const client = new Client({ name: 'mcp-launcher', version: '1.0.0' })
await client.connect(new StdioClientTransport(sandbox.wrapArgv([process.execPath, script])))
console.log(JSON.stringify(await client.callTool({ name: tool, arguments: JSON.parse(given) })))
await client.close()
