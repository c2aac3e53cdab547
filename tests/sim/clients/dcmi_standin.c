/* A stand-in for Ascend's libdcmi.so: one board with two NPUs and a controller. Chip 0 has the physical id 5
 * and chip 1 has 0, so a reader that takes the logical id for it gets them the wrong way round. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { BOARD = 7, CONTROLLER = 2 };

int dcmi_init(void)
{
    puts("DCMI complains on standard output");
    fflush(stdout);
    if (getenv("TEST_DCMI_CRASHES"))
        abort();
    return 0;
}

int dcmi_get_card_list(int *count, int *boards, int most)
{
    *count = 1;
    boards[0] = BOARD;
    return most < 1;
}

int dcmi_get_device_num_in_card(int board, int *chips)
{
    *chips = 3;
    return board != BOARD;
}

int dcmi_get_device_type(int board, int chip, int *type)
{
    *type = chip == CONTROLLER;
    return board != BOARD;
}

int dcmi_get_device_logic_id(int *logical, int board, int chip)
{
    *logical = chip % CONTROLLER;
    return board != BOARD;
}

int dcmi_get_device_phyid_from_logicid(unsigned logical, unsigned *physical)
{
    *physical = logical == 0 ? 5 : 0;
    return 0;
}

int dcmi_get_device_chip_info(int board, int chip, char (*texts)[32])
{
    snprintf(texts[0], sizeof *texts, "Ascend");
    snprintf(texts[1], sizeof *texts, "910B%d", chip + 1);
    return board != BOARD;
}

int dcmi_get_device_pcie_info_v2(int board, int chip, unsigned *fields)
{
    fields[5] = 0x81 + (unsigned)chip;
    return board != BOARD;
}

int dcmi_get_device_hbm_info(int board, int chip, uint64_t *mebibytes)
{
    *mebibytes = chip == 0 ? 65536 : 32768;
    return board != BOARD;
}

int dcmi_get_device_die_v2(int board, int chip, int which, unsigned *die)
{
    die[0] = 0xD1E0 + (unsigned)chip;
    return board != BOARD || which != 1;
}
