// The lab's addresses, from the range that is set aside for documentation.
//
// Names: `*other.test` is OTHER_ORIGIN, `*loopback.test` is 127.0.0.1, `*missing.test` does not exist, and any other
// `*.test` is ORIGIN. The certificate covers allowed, denied, other, api and origin `.test`, and one label below each.
// Both origins serve HTTP on 80 and 8080, HTTPS on 443, and raw TCP on ECHO_PORT.
// Paths: /echo (the request as JSON), /stream (the body, as it comes), /bytes/N, /redirect/HOST, and else a greeting.
export const NAME_SERVER = '192.0.2.53'
export const ORIGIN = '192.0.2.10'
export const OTHER_ORIGIN = '192.0.2.20'
export const ECHO_PORT = 7000
