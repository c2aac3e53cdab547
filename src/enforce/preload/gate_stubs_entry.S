/* Each stub puts the address of its entry of gate_stub_targets into a scratch register, and goes on to `pass`.
 * That saves the arguments' registers only if the gate is not open. */
#include "enforce/preload/gate.h"
#include "enforce/preload/gate_stubs.h"

    .text
    .globl gate_stubs
    .hidden gate_stubs, gate_stub_targets, gate_stub_wait, gate_state
    .type gate_stubs, %function
    .balign GATE_STUB_SIZE
gate_stubs:
    .cfi_startproc
    .set .Lentry, 0
    .rept GATE_STUB_COUNT
#if defined(__x86_64__)
    endbr64
    lea gate_stub_targets + .Lentry(%rip), %r11
    jmp pass
#elif defined(__aarch64__)
    hint #34 /* bti c */
    adrp x16, gate_stub_targets + .Lentry
    add x16, x16, :lo12:gate_stub_targets + .Lentry
    b pass
#endif
    .balign GATE_STUB_SIZE
    .set .Lentry, .Lentry + 8
    .endr

/* No function of the driver takes more than two floating-point arguments. */
pass:
#if defined(__x86_64__)
    cmpl $GATE_OPEN, gate_state(%rip)
    jne 1f
2:  jmp *(%r11)
1:  .irp register, rdi, rsi, rdx, rcx, r8, r9, r11
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
    sub $16, %rsp
    .cfi_adjust_cfa_offset 16
    movq %xmm0, (%rsp)
    movq %xmm1, 8(%rsp)
    call gate_stub_wait
    movq (%rsp), %xmm0
    movq 8(%rsp), %xmm1
    add $16, %rsp
    .cfi_adjust_cfa_offset -16
    .irp register, r11, r9, r8, rcx, rdx, rsi, rdi
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
    test %eax, %eax
    jz 2b
    ret
#elif defined(__aarch64__)
    adrp x17, gate_state
    ldr w17, [x17, :lo12:gate_state]
    cmp w17, #GATE_OPEN
    b.eq 1f
    stp x16, x30, [sp, #-96]!
    .cfi_adjust_cfa_offset 96
    .cfi_rel_offset x30, 8
    stp x0, x1, [sp, #16]
    stp x2, x3, [sp, #32]
    stp x4, x5, [sp, #48]
    stp x6, x7, [sp, #64]
    stp d0, d1, [sp, #80]
    bl gate_stub_wait
    mov w17, w0
    ldp x0, x1, [sp, #16]
    ldp x2, x3, [sp, #32]
    ldp x4, x5, [sp, #48]
    ldp x6, x7, [sp, #64]
    ldp d0, d1, [sp, #80]
    ldp x16, x30, [sp], #96
    .cfi_adjust_cfa_offset -96
    .cfi_restore x30
    cbz w17, 1f
    mov w0, w17
    ret
1:  ldr x17, [x16]
    br x17
#endif
    .cfi_endproc
    .size gate_stubs, . - gate_stubs

    .section .note.GNU-stack, "", %progbits
