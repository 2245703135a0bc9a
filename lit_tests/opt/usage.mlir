// RUN: graft-opt --help | filecheck %s --check-prefix=HELP
// HELP: --graft-rules=<rules>
// HELP: --graft-flatten-memref-subspan
// HELP: --pass-pipeline

// RUN: not graft-opt %s --graft-lower-codgen 2>&1 | filecheck %s --check-prefix=MISSPELT
// RUN: not graft-opt %s --pass-pipeline='builtin.module(graft-lower-codgen)' 2>&1 | filecheck %s --check-prefix=MISSPELT
// MISSPELT: graft-opt: error: there is no pass 'graft-lower-codgen'; {{.*}}graft-lower-codegen

// RUN: not graft-opt %s --pass-pipeline='builtin.module(graft-lower-codegen,cannonicalize)' 2>&1 | filecheck %s --check-prefix=UPSTREAM
// UPSTREAM: 'cannonicalize' does not refer to a registered pass

// RUN: not graft-opt %s --pass-pipeline='graft-lower-codegen' 2>&1 | filecheck %s --check-prefix=FORM
// RUN: not graft-opt %s --pass-pipeline='builtin.module(func.func(graft-lower-codegen)' 2>&1 | filecheck %s --check-prefix=FORM
// FORM: --pass-pipeline needs the form

// RUN: not graft-opt %s --pass-pipeline='builtin.module(fnuc.func(graft-lower-codegen))' 2>&1 | filecheck %s --check-prefix=ANCHOR
// ANCHOR: is nested under 'fnuc.func', and there is no such op

// RUN: not graft-opt %s --graft-lower-codegen=fast 2>&1 | filecheck %s --check-prefix=OPTION
// OPTION: graft-lower-codegen has no option 'fast'

// RUN: not graft-opt %s --cse --pass-pipeline='builtin.module(graft-lower-codegen)' 2>&1 | filecheck %s --check-prefix=MIXED
// MIXED: --pass-pipeline cannot be combined

// RUN: not graft-opt %s --graft-flatten=all 2>&1 | filecheck %s --check-prefix=COMPILE
// COMPILE: --graft-flatten is a flag of `graft compile`

// RUN: not graft-opt %t.missing --graft-lower-codegen 2>&1 | filecheck %s --check-prefix=MISSING
// MISSING: cannot open input file
