"""A correct compiler that rounds after every call, as eager torch does."""

import opsieve


@opsieve.compiler(writes=True)
def compile_program(program, inputs):
    return program
