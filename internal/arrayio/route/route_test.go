package route

import "testing"

func TestOneReaderOfALightCodecIsLeftToManyCores(t *testing.T) {
	for _, c := range []struct {
		facts       Facts
		scans, lead int64
		want        bool
	}{
		{Facts{Usable: true, Light: true, Cores: lightCores}, 1, farLead, false},
		{Facts{Usable: true, Light: true, Cores: lightCores - 1}, 1, farLead, true},
		{Facts{Usable: true, Light: true, Cores: lightCores}, manyScans, 0, true},
		{Facts{Usable: true, Cores: lightCores}, 1, farLead, true},
		{Facts{Usable: true, Cores: lightCores}, 1, farLead - 1, false},
		{Facts{Usable: true, Light: true, Forced: true, Cores: lightCores}, 1, 0, true},
		{Facts{Forced: true, Cores: 1}, manyScans, farLead, false},
	} {
		if got := c.facts.Wants(c.facts.Wish(c.scans, c.lead), 0); got != c.want || c.facts.Wants(CPUOnly, 1<<40) {
			t.Errorf("%+v: on the GPU is %v", c, got)
		}
	}
}

func TestFewCoresLeaveLessToTheCPU(t *testing.T) {
	const region = 224 << 20
	if !(Facts{Cores: 16}).Brief(region) || (Facts{Cores: 4}).Brief(region) || (Facts{Cores: 16, Forced: true}).Brief(region) {
		t.Error("a region is brief on 16 cores alone, unless the GPU is forced")
	}
}
