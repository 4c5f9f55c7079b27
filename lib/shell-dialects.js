'use strict'
// The lines that drive each kind of lasting shell. The bash ones must also work in bash 3.2, which macOS ships.
//
// The shell reads these lines from a socket on its standard input, and answers there with records that end in NUL.
// Only the caller's commands are given the terminal, so no prompt or marker is mixed with their output, and nothing
// that they print can pass for an answer.

const { basename } = require('node:path')

/**
 * @typedef {object} Dialect
 * @property {string[]} args Start an interactive shell, given the terminal on descriptors 0 to 2 and the socket on 3.
 * @property {string} setUp Defines `__cordon_report ID`, which answers with the last run's status and the folder, and
 *   `__cordon_state`, which answers with one record for each part of the state: a name, a newline, and code to restore it.
 * @property {string} run Runs `$__cordon_text` on the terminal, and leaves its status in `$__cordon_status`.
 * @property {[before: string, after: string]} assign Around an operand of `printf %b`, puts its text in `$__cordon_text`.
 * @property {string} terminal The descriptor at which the shell keeps the terminal.
 * @property {(records: string[]) => string[]} [splitState] Makes those records, where the shell cannot.
 * @property {boolean} [needsTrapToStop] Whether it is only ever interrupted through its trap for SIGUSR2.
 * @property {RegExp} ownVariables Those that the shell itself maintains, which must not be carried to another.
 */

/** The second trap interrupts a command that has told the shell to ignore SIGINT. */
const TRAPS = `trap 'exit 143' TERM; trap 'trap - INT; kill -INT $$' USR2`
const REPORT = `builtin printf '%s %s %s\\0' "$1" "$__cordon_status" "\${PWD-}" >&0; __cordon_last=$__cordon_status; builtin unset __cordon_text`
/** Gives the next command the `$?` that the last one left. */
const RESTORE_STATUS = '__cordon_restore() { return "$__cordon_last"; }; __cordon_status=0'
/** @type {Dialect['assign']} */
const ASSIGN = ['\\builtin printf -v __cordon_text %b ', '']
/** Lists the names of all variables without starting a process, which a limit might forbid. */
const BASH_VARIABLE_NAMES = [...'_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ']
  .map((initial) => `"\${!${initial}@}"`)
  .join(' ')
const BASH_EVAL = '\\builtin eval -- "$__cordon_text"'
const BASH_ON_TERMINAL = '<&61 >&61 2>&61 61<&-; __cordon_status=$?'
/** In a sourced file bash keeps its remarks about jobs to itself, and `eval` keeps that file's name out of errors. */
const BASH_RUN = `\\__cordon_restore && :; \\builtin . /dev/fd/62 62<<<"$__cordon_eval" ${BASH_ON_TERMINAL}`
/** Bash 3.2 needs a writable working folder for a here-string. It is as quiet about jobs in `PROMPT_COMMAND`. */
const BASH_3_RUN = `__cordon_prompt=\${PROMPT_COMMAND-}; PROMPT_COMMAND=$__cordon_eval`
/** Only inside a loop does bash 3.2 abandon the rest of a line when SIGINT ends a program. */
const BASH_3_EVAL = `PROMPT_COMMAND=$__cordon_prompt; for _ in once; do \\__cordon_restore && :; ${BASH_EVAL} ${BASH_ON_TERMINAL}; done`

/** @type {Dialect} */
const BASH = {
  args: ['-c', 'exec "$BASH" --norc --noprofile --noediting +H -i 61<&0 <&3 3<&-'],
  setUp: [
    'exec >/dev/null 2>&1; set +o history; unset HISTFILE',
    TRAPS,
    RESTORE_STATUS,
    // After an unclosed `$(`, bash 5.2 corrupts its memory at the next quote, unless another syntax error comes first.
    // Under a script's `set -e`, that error would end the shell, as would any later run that failed.
    // A script's `trap - INT` makes SIGINT end bash 3.2, until the same is done outside a script.
    `__cordon_report() { builtin set +e; builtin eval ')'; ((BASH_VERSINFO > 3)) || builtin trap - INT; ${REPORT}; }`,
    `if ((BASH_VERSINFO > 3)); then __cordon_run='${BASH_RUN}' __cordon_eval='${BASH_EVAL} 62<&-'`,
    // Resetting SIGINT from a trap would make it end bash 3.2, so that leaves the loop around the command instead.
    `else __cordon_run='${BASH_3_RUN}' __cordon_eval='${BASH_3_EVAL}'; trap 'break 1000' USR2; fi`,
    `__cordon_state() {
      builtin printf 'options\\n'; builtin shopt -p; builtin set +o
      builtin printf '\\0umask\\n'; builtin umask -p
      for __cordon_name in ${BASH_VARIABLE_NAMES}; do
        builtin printf '\\0$%s\\n' "$__cordon_name"; builtin declare -p "$__cordon_name"
      done
      builtin printf '\\0functions\\n'; builtin declare -f
      builtin printf '\\0aliases\\n'; builtin alias -p
      builtin printf '\\0'
    } >&0`,
  ].join('\n'),
  assign: ASSIGN,
  terminal: '61',
  run: '\\builtin export -n __cordon_text && \\builtin eval "$__cordon_run"',
  ownVariables:
    /^(_|BASH(PID|OPTS|_(ALIASES|ARG[CV]|CMDS|COMMAND|LINENO|MONOSECONDS|REMATCH|SOURCE|SUBSHELL))|COLUMNS|DIRSTACK|EPOCH(REALTIME|SECONDS)|FUNCNAME|GROUPS|HISTCMD|LINENO|LINES|PIPESTATUS|PWD|S?RANDOM|SECONDS|SHELLOPTS)$/,
}

/** @type {Dialect} */
const ZSH = {
  args: ['-f', '-c', 'exec "$0" -f -i -s +Z +o prompt_sp +o prompt_cr +o bang_hist +o bg_nice +o notify -k <&3 3<&-'],
  setUp: [
    'exec {__cordon_terminal}>&1; exec >/dev/null 2>&1; HISTSIZE=1',
    TRAPS,
    RESTORE_STATUS,
    `__cordon_report() { builtin set +e; ${REPORT}; }`,
    `__cordon_state() {
      for __cordon_name in "\${(@k)options}"; do
        builtin printf 'option %s\\noptions[%s]=%s\\0' "$__cordon_name" "$__cordon_name" "\${options[$__cordon_name]}"
      done
      builtin printf 'umask\\numask '; builtin umask
      for __cordon_name in "\${(@k)parameters}"; do
        [[ $__cordon_name != [A-Za-z_]* || \${parameters[$__cordon_name]} == (undefined|*readonly*special*|*hide*special*) ]] && continue
        builtin printf '\\0$%s\\n' "$__cordon_name"; builtin typeset -p "$__cordon_name"
      done
      builtin printf '\\0functions\\n'; builtin functions
      builtin printf '\\0aliases\\n'; builtin alias -L
      builtin printf '\\0'
    } >&0`,
  ].join('\n'),
  assign: ASSIGN,
  terminal: '$__cordon_terminal',
  // The status is taken on a line of its own, because zsh abandons a whole line after some errors.
  run: `{ \\builtin typeset +x __cordon_text; \\__cordon_restore && :; \\builtin eval -- "$__cordon_text" <&$__cordon_terminal >&$__cordon_terminal 2>&$__cordon_terminal; }\n__cordon_status=$?`,
  ownVariables: /^(_|argv|COLUMNS|ERRNO|LINES|pipestatus|PWD|RANDOM|SECONDS|TRY_BLOCK_\w+)$/,
}

/**
 * @param {string} program a shell's name or path
 * @returns {Dialect | undefined}
 */
function dialectOf(program) {
  return { bash: BASH, zsh: ZSH }[/^(bash|zsh)(?![a-z])/.exec(basename(program))?.[0] ?? '']
}

/** How each byte is written in the operand of `printf %b`, outside quotes. */
const ESCAPES = Array.from({ length: 256 }, (_, byte) => {
  const character = String.fromCharCode(byte)
  if (/[\w./,:+-]/.test(character)) return Buffer.from(character)
  return Buffer.from(character === ' ' ? '\\ ' : `\\\\0${byte.toString(8).padStart(3, '0')}`)
})

/**
 * The line that runs a script. If an interrupt makes the shell drop the start of the line, it takes the rest for a
 * new one. The script is therefore a single word with no quotes, so that no part of it can run on its own.
 * @param {Dialect} dialect
 * @param {Buffer} script
 */
function lineToRun(dialect, script) {
  const word = Buffer.allocUnsafe(script.reduce((length, byte) => length + ESCAPES[byte].length, 0))
  let end = 0
  for (const byte of script) for (const escaped of ESCAPES[byte]) word[end++] = escaped
  const [before, after] = [dialect.assign[0], `\\\\n${dialect.assign[1]} && ${dialect.run}`]
  // The status is that of an interrupt, until the script reaches its end.
  return Buffer.concat([Buffer.from(`__cordon_status=130\n${before}`), word, Buffer.from(after)])
}

module.exports = { dialectOf, lineToRun, REPORT, RESTORE_STATUS, TRAPS }
