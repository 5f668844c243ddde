/* GCC's first scheduling moves all the loads of a step ahead of its products, which spills the tiles. */
#if !defined(__clang__) && __GNUC__ >= 12
#pragma GCC optimize("no-schedule-insns")
#endif
