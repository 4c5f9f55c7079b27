// Each adapter through its real framework, with that framework's scripted model.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { AIMessage } from '@langchain/core/messages'
import { fakeModel } from '@langchain/core/testing'
import { RunState, run as runAgent, setTracingDisabled, tool } from '@openai/agents'
import { Manifest, SandboxAgent } from '@openai/agents/sandbox'
import { assistantMessage, functionCall, ScriptedModel } from '@openai/agents/testing'
import { MockLanguageModelV4 } from 'ai/test'
import { createSession, createTools } from 'cordon-sandbox/ai-sdk'
import { CordonBackend } from 'cordon-sandbox/deepagents'
import { CordonSandboxClient } from 'cordon-sandbox/openai-agents'

import * as aiSdk from '../examples/frameworks/ai-sdk.mjs'
import * as deepagents from '../examples/frameworks/deepagents.mjs'
import * as openaiAgents from '../examples/frameworks/openai-agents.mjs'
import { sandbox, sleeper, until, workspace } from './support/index.mjs'

setTracingDisabled(true)

const WRITABLE = { filesystem: { allowWrite: ['.'] } }
const SCRIPT = 'echo "sum $((2 + 3))"'
const LARGE = 'seq 100000'
const REFUSED_COMMAND = /The sandbox refused writing ".*outside\/file": no entry of filesystem\.allowWrite/
const REFUSED_TOOL = /The sandbox refused this: cannot write .*outside\/file: no entry of filesystem\.allowWrite/
const PNG = Buffer.from('89504e470d0a1a0a0000', 'hex')

/** Each step is a tool's name, its input, and what the model must then read. */
function assertAnswers(steps, answers) {
  assert.equal(answers.length, steps.length)
  for (const [index, [name, , expected]] of steps.entries()) assert.match(answers[index], expected, name)
}

test('a deep agent writes a file, runs it, pages through a large output, and is refused', async (t) => {
  const { path, outside, read } = workspace(t, { 'image.png': PNG })
  const steps = [
    ['write_file', { file_path: path('sum.sh'), content: SCRIPT }, /Successfully/],
    ['edit_file', { file_path: path('sum.sh'), old_string: '3', new_string: '4' }, /1 occurrence/],
    ['execute', { command: 'sh sum.sh' }, /sum 6\n.*exit code 0/s],
    ['execute', { command: LARGE }, /saved in the filesystem at this path: \/large_tool_results\/call3\.txt/],
    [
      'read_file',
      { file_path: '/large_tool_results/call3.txt', offset: 49_999, limit: 2 },
      /50000\n.*50001(?!.*50002\n)/s,
    ],
    ['grep', { pattern: '77777', path: '/large_tool_results' }, /\/large_tool_results\/call3\.txt.*77777/s],
    ['ls', {}, /work\/sum\.sh \(\d+ bytes\)/],
    ['glob', { pattern: '**/*.sh' }, /^\/.*work\/sum\.sh$/],
    ['read_file', { file_path: path('image.png') }, new RegExp(PNG.toString('base64').slice(0, 10))],
    ['execute', { command: 'echo > ../outside/file' }, REFUSED_COMMAND],
    ['write_file', { file_path: join(outside, 'file'), content: '' }, REFUSED_TOOL],
    ['delete', { file_path: path('image.png') }, /Deleted/],
  ]
  const model = fakeModel()
  for (const [index, [name, args]] of steps.entries()) model.respondWithTools([{ name, args, id: `call${index}` }])
  model.respond(new AIMessage('done'))
  assert.equal(await deepagents.work(model, 'Go'), 'done')
  const answers = model.calls.slice(1).map(({ messages }) => messages.findLast(({ type }) => type === 'tool'))
  assertAnswers(
    steps,
    answers.map((message) => message.text || JSON.stringify(message.content)),
  )
  assert.deepEqual(
    [read('sum.sh'), fs.readdirSync('.'), fs.readdirSync(outside)],
    [SCRIPT.replace('3', '4'), ['sum.sh'], []],
  )
})

test("the deep agents' backend transfers files, and says why one failed", async (t) => {
  workspace(t, { secret: '', 'folder/': '' })
  const backend = new CordonBackend(await sandbox(t, [WRITABLE, { filesystem: { denyRead: ['secret'] } }]))
  const uploads = await backend.uploadFiles([
    ['/blobs/one', PNG],
    ['../outside/file', PNG],
  ])
  assert.deepEqual(
    uploads.map(({ error }) => error),
    [null, 'permission_denied'],
  )
  const downloads = await backend.downloadFiles(['/blobs/one', 'missing', 'secret', 'folder'])
  const expected = [new Uint8Array(PNG), 'file_not_found', 'permission_denied', 'is_directory']
  assert.deepEqual(
    downloads.map(({ content, error }) => content ?? error),
    expected,
  )
  assert.equal((await backend.execute('wc -c < $TMPDIR/deepagents/blobs/one')).output.trim(), '10')
  for (const path of ['/', '.', 'folder/..']) assert.match((await backend.delete(path)).error, /whole workspace/)
  assert.equal((await backend.delete('folder')).error, undefined)
})

/** A model that makes these calls of tools, one at a time. */
function openaiModel(steps) {
  const calls = steps.map(([name, args], index) => {
    const callId = `call${index}`
    const patch = { type: 'apply_patch_call', callId, status: 'completed', operation: args }
    return [name === 'apply_patch' ? patch : functionCall(name, args, { callId })]
  })
  return new ScriptedModel([...calls, [assistantMessage('done')]])
}
const openaiAnswers = (model) =>
  model.lastCall.request.input
    .filter(({ type }) => /_(result|output)$/.test(type))
    .map(({ output, status }) => output?.text ?? `${status} ${JSON.stringify(output)}`)

test('an OpenAI agent writes a file, runs it, gets a large output, uses a terminal, and is refused', async (t) => {
  const { work, read, outside } = workspace(t, { 'image.png': PNG })
  const steps = [
    ['apply_patch', { type: 'create_file', path: 'sum.sh', diff: `+${SCRIPT}\n` }, /^completed/],
    [
      'apply_patch',
      { type: 'update_file', path: 'sum.sh', moveTo: 'bin/sum.sh', diff: `@@\n ${SCRIPT}\n+node -p 7\n` },
      /^completed/,
    ],
    ['exec_command', { cmd: 'sh sum.sh', workdir: 'bin' }, /exited with code 0\nOutput:\nsum 5\n7\n$/],
    [
      'exec_command',
      { cmd: LARGE, max_output_tokens: 20 },
      /Original token count: 147224\nOutput:\n1\n.{60,99}\n100000\n$/s,
    ],
    ['exec_command', { cmd: 'test -t 0 && read name && echo "hi $name"', tty: true, yield_time_ms: 0 }, /session ID 3/],
    ['write_stdin', { session_id: 3, chars: 'you\n', yield_time_ms: 60_000 }, /exited with code 0\n.*hi you/s],
    ['view_image', { path: 'image.png' }, /image\/png/],
    ['exec_command', { cmd: 'echo > ../outside/file' }, REFUSED_COMMAND],
    ['apply_patch', { type: 'create_file', path: '../outside/file', diff: '+text\n' }, REFUSED_TOOL],
  ]
  const model = openaiModel(steps)
  assert.equal(await openaiAgents.work(model, 'Go'), 'done')
  assertAnswers(steps, openaiAnswers(model))
  assert.ok(model.firstCall.request.systemInstructions.includes(work))
  assert.deepEqual([read('bin/sum.sh').trim(), fs.readdirSync(outside)], [`${SCRIPT}\nnode -p 7`, []])
})

test('an OpenAI run that waits for approval goes on from its saved state, with the files as it left them', async (t) => {
  workspace(t)
  const client = new CordonSandboxClient(await sandbox(t, WRITABLE))
  const parameters = { type: 'object', properties: {}, required: [], additionalProperties: false }
  const confirm = tool({ name: 'confirm', description: '', parameters, needsApproval: true, execute: () => 'yes' })
  const steps = [
    ['exec_command', { cmd: 'echo $WORD >> notes' }, /code 0/],
    ['confirm', {}, /yes/],
    ['exec_command', { cmd: 'cat notes; echo $WORD' }, /first\nmore\nmore\n/],
  ]
  const defaultManifest = { entries: { notes: { type: 'file', content: 'first\n' } }, environment: { WORD: 'more' } }
  const model = openaiModel(steps)
  const agent = new SandboxAgent({ name: 'coder', model, tools: [confirm], defaultManifest })
  const paused = await runAgent(agent, 'Go', { sandbox: { client } })
  const state = await RunState.fromString(agent, paused.state.toString())
  state.approve(state.getInterruptions()[0])
  assert.equal((await runAgent(agent, state, { sandbox: { client } })).finalOutput, 'done')
  assertAnswers(steps, openaiAnswers(model))
})

test('an OpenAI session obeys its manifest or refuses it, exposes ports, and ends its own commands', async (t) => {
  const { outside, read } = workspace(t, { '../outside/deep/given': 'text' })
  const box = await sandbox(t, [WRITABLE, { processScope: 'sandbox' }])
  const client = new CordonSandboxClient(box)
  for (const [manifest, message] of [
    [{ root: '/elsewhere' }, /root is \/elsewhere/],
    [{ users: ['other'] }, /user or group other/],
    [{ extraPathGrants: [{ path: outside, readOnly: false }] }, /the policy does not/],
    [{ entries: { repo: { type: 'git_repo', repo: 'a/b' } } }, /git_repo/],
  ]) {
    await assert.rejects(client.create(new Manifest(manifest)), message)
  }
  const session = await client.create({ manifest: { entries: { copy: { type: 'local_dir', src: outside } } } })
  assert.deepEqual([read('copy/deep/given'), await session.pathExists('absent')], ['text', false])
  assert.deepEqual(await session.listDir({ path: 'copy' }), [{ name: 'deep', path: 'copy/deep', type: 'dir' }])

  const { command, count } = sleeper()
  const server = `require('http').createServer((_, reply) => reply.end('served')).listen(0, '127.0.0.1', function () { console.log(this.address().port) })`
  const { sessionId } = await session.exec({ cmd: `${command} & node -e "${server}"`, yieldTimeMs: 0 })
  const inner = await until(
    async () => /Output:\n(\d+)/.exec(await session.writeStdin({ sessionId, yieldTimeMs: 20 }))?.[1],
  )
  const { host, port } = await session.resolveExposedPort(Number(inner))
  assert.equal(await (await fetch(`http://${host}:${port}`)).text(), 'served')
  await session.exec({ cmd: `${command} &` })
  await until(() => count() === 2)
  await session.close()
  await until(() => count() === 0)
  assert.equal((await box.exec('true')).exitCode, 0)
})

test('an OpenAI patch that moves a file changes nothing if either end is refused', async (t) => {
  const { read, exists } = workspace(t, { denied: 'old\n', free: 'old\n' })
  const box = await sandbox(t, [WRITABLE, { filesystem: { denyWrite: ['denied'] } }])
  const editor = (await new CordonSandboxClient(box).create({})).createEditor()
  const move = async (path, moveTo) => (await editor.updateFile({ path, moveTo, diff: '@@\n-old\n+new\n' }))?.status
  assert.deepEqual([await move('denied', 'new/place'), await move('free', '../outside/place')], ['failed', 'failed'])
  assert.deepEqual([exists('new'), read('free')], [false, 'old\n'])
  assert.deepEqual([await move('free', 'new/place'), read('new/place')], [undefined, 'new\n'])
})

test("an adapter's unknown or mistyped option is an error", async (t) => {
  workspace(t)
  const box = await sandbox(t)
  assert.ok(createTools(box, { maxOutputBytes: 10 }) && new CordonBackend(box, { artifacts: 'saved' }))
  assert.throws(() => createTools(box, { maxOutputBytes: 'x' }), /maxOutputBytes: expected a number/)
  assert.throws(() => new CordonBackend(box, { artifact: 'saved' }), /artifact: unknown option/)
})

test('an agent of the AI SDK writes a file, runs it, gets a large output, and is refused', async (t) => {
  const { outside, work } = workspace(t)
  const steps = [
    ['writeFile', { path: 'bin/sum.sh', content: SCRIPT }, /Wrote/],
    ['editFile', { path: 'bin/sum.sh', old: '3', new: '4', all: null }, /Replaced 1/],
    ['shell', { command: 'sh bin/sum.sh' }, /^sum 6\n\[Exit status 0\]$/],
    ['shell', { command: LARGE }, /^1\n.{29000,30000}\n100000\n\[The output had 588895 bytes/s],
    ['readFile', { path: 'bin/sum.sh' }, /^1\techo/],
    ['listDirectory', {}, /^bin\/$/],
    ['glob', { pattern: '**/*.sh' }, /^bin\/sum\.sh$/],
    ['grep', { pattern: 'SUM', ignoreCase: true }, /^bin\/sum\.sh:1:echo/],
    ['shell', { command: 'echo > ../outside/file' }, REFUSED_COMMAND],
    ['writeFile', { path: '../outside/file', content: '' }, REFUSED_TOOL],
    ['writeFile', { path: 'no content' }, /content is missing/],
  ]
  const turn = (content, unified) => ({
    content: [content],
    finishReason: { unified },
    usage: { inputTokens: {}, outputTokens: {} },
    warnings: [],
  })
  const calls = steps.map(([toolName, input], index) =>
    turn({ type: 'tool-call', toolCallId: `call${index}`, toolName, input: JSON.stringify(input) }, 'tool-calls'),
  )
  const model = new MockLanguageModelV4({ doGenerate: [...calls, turn({ type: 'text', text: 'done' }, 'stop')] })
  assert.equal(await aiSdk.work(model, 'Go'), 'done')
  const { prompt, tools } = model.doGenerateCalls.at(-1)
  assertAnswers(
    steps,
    prompt.filter(({ role }) => role === 'tool').map(({ content }) => content[0].output.value),
  )
  assert.deepEqual(
    [prompt[0].content.includes(work), tools[0].inputSchema.required, fs.readdirSync(outside)],
    [true, ['command'], []],
  )
})

test("the AI SDK's session keeps the contract of its files and processes", async (t) => {
  workspace(t, { lines: 'a\nb\nc\n', link: { link: 'lines' } })
  const session = createSession(await sandbox(t, WRITABLE))
  const textOf = (stream) => new Response(stream).text()
  await session.writeFile({ path: 'deep/copy', content: await session.readFile({ path: 'lines' }) })
  await session.writeTextFile({ path: 'wide', content: 'é\nb', encoding: 'utf16le' })
  assert.equal(await session.readTextFile({ path: 'deep/copy', startLine: 2, endLine: 9 }), 'b\nc')
  assert.equal(await session.readTextFile({ path: 'wide', encoding: 'utf-16le', endLine: 1 }), 'é')
  assert.deepEqual(await session.stat({ path: 'link' }), { type: 'file', size: 6 })
  for (const name of ['readFile', 'readBinaryFile', 'readTextFile', 'stat', 'listDirectory']) {
    assert.equal(await session[name]({ path: 'absent' }), null, name)
  }
  await assert.rejects(session.listDirectory({ path: 'lines' }), { code: 'ENOTDIR' })
  await assert.rejects(session.deleteFile({ path: 'deep' }), { code: 'EISDIR' })
  assert.deepEqual(
    [await session.deleteFile({ path: 'link' }), await session.deleteFile({ path: 'link' })],
    [true, false],
  )

  const cut = await session.run({
    command: 'echo éé$A; exit 3',
    env: { A: 'é' },
    workingDirectory: 'deep',
    maxOutputLength: 2,
  })
  assert.deepEqual(cut, { exitCode: 3, stdout: 'éé', stderr: '', stdoutLength: 4, stderrLength: 0 })
  assert.match((await session.run({ command: 'echo > ../outside/file' })).stderr, REFUSED_COMMAND)

  const talker = await session.spawn({ command: 'cat; echo > ../outside/file', stdin: true })
  await new Response('typed').body.pipeTo(talker.stdin)
  assert.deepEqual([(await talker.wait()).exitCode > 0, await textOf(talker.stdout)], [true, 'typed'])
  assert.match(await textOf(talker.stderr), REFUSED_COMMAND)
  const controller = new AbortController()
  const waiter = await session.spawn({ command: 'sleep 600', abortSignal: controller.signal })
  controller.abort(new Error('enough'))
  await assert.rejects(waiter.wait(), /enough/)
})
