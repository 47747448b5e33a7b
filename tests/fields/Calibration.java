import ij.ImagePlus;
import ij.io.Opener;

/** Prints, for each file, what ImageJ finds. */
class Calibration {
    public static void main(String[] files) {
        for (String file : files) {
            ImagePlus image = new Opener().openImage(file);
            ij.measure.Calibration c = image.getCalibration();
            double last = image.getStack().getVoxel(1, 2, image.getStackSize() - 2);
            System.out.println(java.util.List.of(image.getNChannels(), image.getNSlices(), image.getNFrames(),
                c.pixelWidth, c.pixelHeight, c.pixelDepth, c.frameInterval, last));
        }
    }
}
