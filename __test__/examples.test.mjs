// The programs in examples/, run as a user would.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { buildSync, transformSync } from 'esbuild'
import { fails, packageRoot, run, succeeds, wasRequested, workspace, writeTree } from './support/index.mjs'

/** Returns the command that runs an example, from a project in `root` that has Cordon installed. */
function example(root, name) {
  const source = fs.readFileSync(join(packageRoot, 'examples', `${name}.mts`), 'utf8')
  writeTree(root, {
    'example.mjs': transformSync(source, { loader: 'ts', target: 'node20' }).code,
    'node_modules/cordon-sandbox': { link: packageRoot },
    'node_modules/@modelcontextprotocol': { link: join(packageRoot, 'node_modules/@modelcontextprotocol') },
  })
  return [process.execPath, join(root, 'example.mjs')]
}

test('ten agents each commit on their own branch, with their own key and host', async (t) => {
  const { root, work, home, outside } = workspace(t)
  await succeeds(run('git init -q -b main && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m First'))
  const said = await succeeds(run([...example(root, 'orchestrator'), work, outside, 'api.test']))

  const keys = new Set()
  for (const name of Array.from({ length: 10 }, (_, index) => `agent-${index}`)) {
    assert.match(said, new RegExp(`^${name}: committed, and sees (${name}|nothing)$`, 'm'))
    assert.equal(await succeeds(run(['git', 'log', '--format=%an', `main..${name}`])), name)
    const { headers } = JSON.parse(await succeeds(run(['git', 'show', `${name}:answer.txt`])))
    assert.equal(headers.host, `${name}.api.test`)
    keys.add(headers.authorization)
  }
  assert.equal(keys.size, 10)
  assert.deepEqual(fs.readdirSync(home), [])
})

test('an MCP server reads its own folder and no other', async (t) => {
  const { root, work, outside } = workspace(t, { notes: 'plain', '../outside/key': 'hidden' })
  const contents = `
    import { readFileSync } from 'node:fs'
    import { Server } from '@modelcontextprotocol/sdk/server/index.js'
    import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js'
    import { CallToolRequestSchema } from '@modelcontextprotocol/sdk/types.js'
    const server = new Server({ name: 'files', version: '1' }, { capabilities: { tools: {} } })
    server.setRequestHandler(CallToolRequestSchema, ({ params }) => ({
      content: [{ type: 'text', text: readFileSync(params.arguments.path, 'utf8') }],
    }))
    server.connect(new StdioServerTransport())`
  buildSync({
    stdin: { contents, resolveDir: packageRoot },
    bundle: true,
    platform: 'node',
    outfile: join(work, 'server.js'),
  })
  const launcher = [...example(root, 'mcp-launcher'), work, 'server.js', 'read']
  const read = (path) => run([...launcher, JSON.stringify({ path })])

  assert.deepEqual(JSON.parse(await succeeds(read('notes'))).content, [{ type: 'text', text: 'plain' }])
  const { stdout, stderr } = await fails(read(join(outside, 'key')))
  assert.equal(stdout, '')
  assert.match(stderr, /ENOENT|EACCES/)
})

test('the prompt allows what gets a yes, and nothing else', async (t) => {
  const { root, path, read, exists } = workspace(t)
  const prompt = example(root, 'permission-prompt')
  const fetch = (host, input) =>
    run([...prompt, `page=$(curl -fsS http://${host}/echo) && echo "$page" > ${host}`], { input })

  const asked = await succeeds(fetch('yes.api.test', 'y\ny\n'))
  assert.equal(asked, `Allow "connect yes.api.test:80"? [y/N]\nAllow "write ${path('yes.api.test')}"? [y/N]`)
  assert.equal(JSON.parse(read('yes.api.test')).headers.host, 'yes.api.test')

  await fails(fetch('half.api.test', 'y\nn\n'))
  assert.deepEqual([wasRequested('half.api.test'), exists('half.api.test')], [true, false])
  await fails(fetch('no.api.test', 'n\n'))
  assert.equal(wasRequested('no.api.test'), false)
})
