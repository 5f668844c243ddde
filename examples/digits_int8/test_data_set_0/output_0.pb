
BprobabilitiesJ
€€€€€€€€€